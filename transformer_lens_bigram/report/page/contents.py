"""The sections of the report, and which saved runs go into each."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.report.page.blocks import Block, Entry
from transformer_lens_bigram.report.page.facts import facts_of, model_of, without_folders
from transformer_lens_bigram.report.page.sections import (
    analyses,
    behaviour,
    evaluations,
    probes,
    sentences,
)
from transformer_lens_bigram.report.runs.saved import SavedRun, runs_in


class Topic(NamedTuple):
    """`entry` gives None for a run of one of these `kinds` that has nothing for it."""

    name: str
    title: str
    kinds: Sequence[str]
    entry: Callable[[SavedRun], Entry | None]
    method: str


_TOPICS = [
    Topic(
        "next",
        "Next words",
        ["next"],
        evaluations.next_words,
        "The model read each of a corpus's most frequent words alone, as a query, under each "
        "pattern. Its ranking of the next token was scored against the tokens that most often "
        "follow that word in the corpus.",
    ),
    Topic(
        "context",
        "Context words",
        ["context"],
        evaluations.context_words,
        "For frequent bigrams such as New York, each method ranked the earlier words that would "
        "favour the second word. That was scored against the words that most often accompany the "
        "bigram in the corpus. Under a pattern, the ranking comes from the model's gradient.",
    ),
    Topic(
        "phrases",
        "Phrases",
        ["phrases"],
        evaluations.phrases,
        "The model read frequent phrases, and then only their last tokens. Its ranking of the next "
        "token was scored against what follows each phrase in the corpus.",
    ),
    Topic(
        "heads",
        "Heads",
        ["heads"],
        analyses.heads,
        "Each head and MLP was switched on and off in turn, with the rest as the pattern has them. "
        "Its effect is the score with the part on, minus the score with it off. The intervals are "
        "not corrected for the number of parts.",
    ),
    Topic(
        "text",
        "Running text",
        ["text"],
        analyses.text,
        "Each token of some text was predicted from the one token before it. The predictions were "
        "compared with the text, and with those of the whole model.",
    ),
    Topic(
        "explanation",
        "Why a bigram",
        ["explanation"],
        analyses.explanation,
        "The real model's neurons and heads were ranked by their effect on one bigram, in some "
        "contexts. The top ones were then ablated in other contexts, and in running text.",
    ),
    Topic(
        "probing",
        "Syntax by layer",
        ["probing"],
        probes.syntax,
        "For each layer, a probe was trained to predict how far apart a sentence's words are "
        "in its "
        "dependency tree. The trees that it then found in test sentences were scored against a "
        "treebank. The best layer was chosen on other sentences.",
    ),
    Topic(
        "relations",
        "Relations",
        ["probing"],
        probes.relations,
        "The same probes' arcs were scored apart for each of the treebank's relations, such as "
        "subject (nsubj) and determiner (det).",
    ),
    Topic(
        "labelled",
        "Labelled trees",
        ["probing"],
        probes.labelled,
        "For each layer, a probe was trained to give each word its head and its relation, and was "
        "scored on test sentences.",
    ),
    Topic(
        "other-probes",
        "Other probes",
        ["probing"],
        probes.other_probes,
        "For each layer, a probe was trained to read a property of each word, such as its tag or "
        "its depth in the tree, and was scored on test sentences.",
    ),
    Topic(
        "transfer",
        "Transfer",
        ["transfer"],
        probes.transfer,
        "Probes that were trained on one treebank were scored on each, at the layer that their own "
        "development sentences chose.",
    ),
    Topic(
        "agreement",
        "Minimal pairs",
        ["agreement"],
        behaviour.agreement,
        "The model scored a grammatical sentence and a nearly identical ungrammatical one. An item "
        "is right if the grammatical one scored higher.",
    ),
    Topic(
        "surprisal",
        "Surprisal",
        ["surprisal"],
        behaviour.surprisal,
        "The model read each sentence, and gave every word a probability.",
    ),
    Topic(
        "training",
        "Over training",
        ["training"],
        analyses.training,
        "Each checkpoint of a training run was scored on the same text and the same treebank.",
    ),
    Topic(
        "trees",
        "Sentences",
        ["probing", "agreement", "sentences"],
        sentences.by_layer,
        "These are up to 24 sentences of each run, without their punctuation, as each "
        "layer's probe "
        "parses them. The plane keeps the predicted distances as well as two dimensions can.",
    ),
]


@dataclass(frozen=True)
class Article:
    """One run's place in a section. `name` is its address."""

    name: str
    title: str
    findings: list[str]
    blocks: Sequence[Block]
    facts: dict[str, str]
    notes: list[str]


@dataclass
class Section:
    topic: Topic
    articles: list[Article] = field(default_factory=list)
    terms: dict[str, str] = field(default_factory=dict)
    blocks: Sequence[Block] = ()


def _runs(folders: list[Path]) -> Iterator[tuple[str, SavedRun]]:
    """Each once, with its place. A whole path is not for passing on."""
    seen: set[Path] = set()
    for top in folders:
        if not (runs := list(runs_in(top))):
            raise InputError(
                f"{top} holds no finished results. Give a folder that a command or save_results "
                "wrote, or one above it."
            )
        for run in runs:
            if (record := run.folder / run.name) not in seen:
                seen.add(record)
                yield run.folder.relative_to(top.parent).as_posix(), run


def sections_of(folders: list[Path]) -> Iterator[Section]:
    runs = list(_runs(folders))
    for topic in _TOPICS:
        entries = [(place, run, topic.entry(run)) for place, run in runs if run.name in topic.kinds]
        found = [(place, run, entry) for place, run, entry in entries if entry]
        section, titled = Section(topic), {}
        models = Counter(model_of(run.record) for _, run, _ in found)
        for number, (place, run, entry) in enumerate(found, start=1):
            model, source = model_of(run.record), f", {run.name}" * (len(topic.kinds) > 1)
            title = f"{model} ({place}{source})" if models[model] > 1 else model
            titled[title := title + f", run {number}" * (title in titled)] = run
            notes = [without_folders(note, run.record) for note in run.record.get("notes", ())]
            parts = list(entry.findings), entry.blocks, facts_of(run.record), notes
            section.articles.append(Article(f"{topic.name}-{number}", title, *parts))
            section.terms |= entry.terms
        if topic.entry is probes.syntax:
            section.blocks = probes.together(titled)
        if found:
            yield section
