"""Loading a spaCy pipeline, and parsing one batch of sentences with it."""

import os
import re
from functools import lru_cache
from pathlib import Path
from typing import Any

import xxhash

from transformer_lens_bigram.errors import InputError, first_line, missing_extra
from transformer_lens_bigram.quoting import quote
from transformer_lens_bigram.storage.atomic import PathLike, absolute
from transformer_lens_bigram.treebank.parsing.filters import FILTERS, Filter
from transformer_lens_bigram.treebank.sentence import Sentence

_NEEDLESS = ("ner", "lemmatizer", "trainable_lemmatizer", "senter", "textcat", "entity_ruler")

# The rule that removed a sentence, or the fields of its Sentence.
Outcome = str | dict[str, Any]


def located(parser: PathLike) -> str:
    """A name by which any process finds the parser."""
    return os.fspath(absolute(parser) if absolute(parser).is_dir() else parser)


@lru_cache(maxsize=1)
def load_parser(name: str) -> Any:
    try:
        import spacy
    except ImportError:
        raise missing_extra("spaCy", "parse") from None
    if not (spacy.util.is_package(name) or Path(name).exists()):
        raise InputError(f"The spaCy model {name} is not installed. {_remedy(name)}")
    try:
        nlp = spacy.load(name, exclude=_NEEDLESS)
    except Exception as error:  # a package or folder of another kind fails in any way
        raise InputError(f"Cannot load {name} as a spaCy model ({first_line(error)})") from error
    if not _parsing_pipes(nlp):
        raise InputError(f"{name} has no dependency parser. Use one such as en_core_web_lg.")
    return nlp


def _parsing_pipes(nlp: Any) -> list[str]:
    return [pipe for pipe in nlp.pipe_names if "token.dep" in nlp.get_pipe_meta(pipe).assigns]


def _remedy(name: str) -> str:
    if re.fullmatch(r"ja[_-]ginza\w*", name):
        return f"Run: pip install {name}"
    if re.fullmatch(r"[a-z]{2,3}(_[a-z]+){3}", name):
        return f"Run: python -m spacy download {name}"
    return "Give a model's name, such as en_core_web_lg or ja_ginza, or its folder."


@lru_cache(maxsize=1)
def describe(nlp: Any) -> dict[str, str]:
    """What made the parses. Two pipelines can share a name, so their weights are hashed."""
    import spacy

    return {
        "name": f"{nlp.lang}_{nlp.meta['name']}",
        "version": nlp.meta["version"],
        "spacy": spacy.__version__,
        "hash": xxhash.xxh3_128_hexdigest(nlp.to_bytes(exclude=["vocab", "meta.json"])),
    }


def parse_batch(parser: str, rules: Filter, texts: list[str]) -> list[Outcome]:
    nlp = load_parser(parser)
    docs = [nlp.make_doc(text) for text in texts]
    outcomes: list[Any] = [rules.by_tokens(doc) for doc in docs]
    open_places = [place for place, outcome in enumerate(outcomes) if outcome is None]
    if not rules.plain:  # nothing is to be removed, so the parser must make one tree
        for doc in docs:
            for token in doc[1:]:
                token.is_sent_start = False
    parsed = nlp.pipe((docs[place] for place in open_places), batch_size=64)
    for place, doc in zip(open_places, parsed, strict=True):
        outcomes[place] = rules.by_tree(doc) or _fields(doc)
    return outcomes


def labels_of(parser: PathLike) -> list[str]:
    nlp = load_parser(located(parser))
    return [label for pipe in _parsing_pipes(nlp) for label in nlp.pipe_labels.get(pipe, ())]


def parse_texts(parser: PathLike, texts: list[str]) -> list[Sentence]:
    """One tree for each text."""
    outcomes = parse_batch(located(parser), FILTERS["none"], [" ".join(t.split()) for t in texts])
    sentences = []
    for text, outcome in zip(texts, outcomes, strict=True):
        if isinstance(outcome, str):
            raise InputError(f"{parser} gives {quote(text[:60])} {outcome}. Leave it out.")
        sentences.append(Sentence(**outcome))
    return sentences


def _fields(doc: Any) -> dict[str, Any]:
    return {
        "words": [token.text for token in doc],
        "heads": [0 if token.head == token else token.head.i + 1 for token in doc],
        "labels": ["root" if token.head == token else token.dep_ for token in doc],
        "upos": [token.pos_ or "_" for token in doc],
        "text": doc.text,
        "spans": [(token.idx, token.idx + len(token)) for token in doc],
    }
