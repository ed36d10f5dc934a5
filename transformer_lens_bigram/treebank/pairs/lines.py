"""Minimal pairs whose sentences take turns, one on each line."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from transformer_lens_bigram.storage.listing import plain_name
from transformer_lens_bigram.storage.records import at_line
from transformer_lens_bigram.treebank.pairs.columns import Sides
from transformer_lens_bigram.treebank.pairs.strays import refuse_strays

GOOD_FIRST, BAD_FIRST = ("odd", "even"), ("even", "odd")

# These files have no header, so only their published names say which line is which.
_CLIMP_FILE = "ba_construction_1000.csv"
ZORRO_FILES = {
    "agreement_determiner_noun-across_1_adjective.txt",
    "agreement_determiner_noun-between_neighbors.txt",
    "agreement_subject_verb-across_prepositional_phrase.txt",
    "agreement_subject_verb-across_relative_clause.txt",
    "agreement_subject_verb-in_question_with_aux.txt",
    "agreement_subject_verb-in_simple_question.txt",
    "anaphor_agreement-pronoun_gender.txt",
    "argument_structure-dropped_argument.txt",
    "argument_structure-swapped_arguments.txt",
    "argument_structure-transitive.txt",
    "binding-principle_a.txt",
    "case-subjective_pronoun.txt",
    "ellipsis-n_bar.txt",
    "filler-gap-wh_question_object.txt",
    "filler-gap-wh_question_subject.txt",
    "irregular-verb.txt",
    "island-effects-adjunct_island.txt",
    "island-effects-coordinate_structure_constraint.txt",
    "local_attractor-in_question_with_aux.txt",
    "npi_licensing-matrix_question.txt",
    "npi_licensing-only_npi_licensor.txt",
    "quantifiers-existential_there.txt",
    "quantifiers-superlative.txt",
}


def published_order(lines: list[str], path: Path) -> Sides | None:
    """The good and the bad line of a file with the name and the form of Zorro's or CLiMP's."""
    name, sentences = plain_name(path), [text for _, text in _numbered(lines) if text]
    if any("\t" in text for text in sentences):
        return None
    if name in ZORRO_FILES and all(text.endswith((" .", " ?", " !")) for text in sentences):
        return BAD_FIRST
    if name == _CLIMP_FILE and not any("," in text for text in sentences):
        return GOOD_FIRST
    return None


def line_records(lines: list[str], path: Path) -> Iterator[tuple[int, dict[str, str]]]:
    """Each two lines as `odd` and `even`. The file's name is their condition."""
    condition = Path(plain_name(path)).stem.removesuffix("_1000")
    for number, text in _numbered(lines):
        if "\t" in text or text.startswith("# "):
            raise at_line(path, number, "expected one sentence, not columns or a comment. Mend it.")
    numbered = [(number, text) for number, text in _numbered(lines) if text]
    # A blank line inside a pair may stand for a lost sentence, after which the sides would swap.
    runs = [list(run) for full, run in groupby(_numbered(lines), lambda n: bool(n[1])) if full]
    if all(len(run) == 1 for run in runs):  # double spacing
        runs = [numbered]
    for run in runs:
        if len(run) % 2:
            fault = "the sentences up to here do not come in twos. Add the twin that is missing."
            raise at_line(path, run[-1][0], fault)
    twos = zip(numbered[::2], numbered[1::2], strict=True)
    rows = [(number, odd, even) for (number, odd), (_, even) in twos]
    refuse_strays(rows, path)
    for number, odd, even in rows:
        yield number, {"odd": odd, "even": even, "condition": condition}


def _numbered(lines: list[str]) -> list[tuple[int, str]]:
    # Some copies of CLiMP's file start with what is left of a header.
    return [(n, line.strip()) for n, line in enumerate(lines, start=1) if line.strip() != ",0"]
