"""Which sentences to keep. Each check gives the first rule that a sentence breaks, or None."""

import re
from dataclasses import dataclass, replace
from typing import Any

from transformer_lens_bigram.errors import InputError

MOST_CHARACTERS = 2000

TOO_LONG = f"over {MOST_CHARACTERS:,} characters"
DAMAGED = "a lost word or character"
QUESTION = "a question"
PUNCTUATION = "inner punctuation"
REPEATED = "a repeat"
ROOTS = "more than one root"
LABEL = "the label {}"
NO_SUBJECT = "no subject"
BARE = "a dependent of the root with no child"

LOST = "\ufffd"
# Marks that are never part of a word, unlike those of 1,000 and 9:30.
_INNER_MARK = re.compile(r'[,;:)\]"”] | [(\["“]|^["“(]|[、「」『』（）].')
_QUESTION = re.compile(r"([?？]|[すたうんの]か[。｡])\W*$")


@dataclass(frozen=True)
class Filter:
    name: str
    banned: tuple[str, ...] = ()
    plain: bool = False  # one root, and no punctuation but the last token
    statement: bool = False  # no question; a subject; a child for each dependent of the root
    particles: tuple[str, ...] = ()  # labels that need no child

    def rules(self) -> list[str]:
        """In the order in which a sentence is counted under them."""
        return [
            TOO_LONG,
            DAMAGED,
            *([QUESTION] if self.statement else []),
            *([PUNCTUATION] if self.plain else []),
            REPEATED,
            ROOTS,
            *map(LABEL.format, self.banned),
            *([NO_SUBJECT, BARE] if self.statement else []),
        ]

    def by_text(self, text: str) -> str | None:
        if len(text) > MOST_CHARACTERS:
            return TOO_LONG
        if LOST in text:
            return DAMAGED
        if self.statement and _QUESTION.search(text[-10:]):
            return QUESTION
        return PUNCTUATION if self.plain and _INNER_MARK.search(text) else None

    def by_tokens(self, doc: Any) -> str | None:
        return PUNCTUATION if self.plain and any(token.is_punct for token in doc[:-1]) else None

    def by_tree(self, doc: Any) -> str | None:
        if self.plain and any(t.dep_ == "punct" or t.pos_ == "PUNCT" for t in doc[:-1]):
            return PUNCTUATION
        roots = [token for token in doc if token.head == token]
        if len(roots) != 1:
            return ROOTS
        # Universal Dependencies writes acl:relcl and aux:pass for relcl and auxpass.
        labels = {part for token in doc for part in token.dep_.split(":")}
        if banned := [label for label in self.banned if label in labels]:
            return LABEL.format(banned[0])
        if not self.statement:
            return None
        dependents = [t for t in roots[0].children if t.pos_ != "PUNCT" and t.dep_ != "punct"]
        if not any(token.dep_.partition(":")[0].endswith("subj") for token in dependents):
            return NO_SUBJECT
        bare = [t for t in dependents if not t.n_lefts + t.n_rights]
        return BARE if any(token.dep_ not in self.particles for token in bare) else None


_CLAUSES = ("acl", "advcl", "relcl", "ccomp", "csubj", "csubjpass", "xcomp")
FILTERS = {
    "authors": Filter("authors", (*_CLAUSES, "aux", "auxpass", "dep"), plain=True, statement=True),
    "paper": Filter("paper", ("relcl", "csubj", "csubjpass", "dep"), plain=True),
    "none": Filter("none"),
}


def filter_named(name: str) -> Filter:
    if not isinstance(name, str) or name not in FILTERS:
        raise InputError(f"filter must be one of {', '.join(FILTERS)}, not {name!r}.")
    return FILTERS[name]


def for_language(rules: Filter, language: str) -> Filter:
    """Japanese marks tense with auxiliaries, and labels its relative clauses acl."""
    if language != "ja":
        return rules
    banned = ("acl" if label == "relcl" else label for label in rules.banned)
    kept = dict.fromkeys(label for label in banned if not label.startswith("aux"))
    return replace(rules, banned=tuple(kept), particles=("aux", "cop", "mark", "compound"))
