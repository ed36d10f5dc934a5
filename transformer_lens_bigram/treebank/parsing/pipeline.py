"""Text to train, dev and test sentences: split, filter, parse, group and sample."""

from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import pandas as pd
import xxhash
from loky import cpu_count

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.corpus.reading.text import TextReader, find_sources, report_markup
from transformer_lens_bigram.errors import InputError, require_count, require_seed, require_share
from transformer_lens_bigram.jobs.cluster import Cluster, connected
from transformer_lens_bigram.progress import progress_bar
from transformer_lens_bigram.storage.atomic import PathLike, Sources, listed
from transformer_lens_bigram.storage.outputs import require_apart
from transformer_lens_bigram.treebank.parsing import filters
from transformer_lens_bigram.treebank.parsing.filters import Filter
from transformer_lens_bigram.treebank.parsing.job import ParseJob, hash_of
from transformer_lens_bigram.treebank.parsing.parser import describe, load_parser, located
from transformer_lens_bigram.treebank.parsing.result import PARSED, ParsedCorpus
from transformer_lens_bigram.treebank.parsing.splitting import Splitter
from transformer_lens_bigram.treebank.sentence import Sentence

RARE = "a rare group"
UNSAMPLED = "not sampled"


@seldom_collecting()
def parse_corpus(
    parser: PathLike,
    sources: Sources,
    *,
    filter: str = "authors",
    min_share: float | None = None,
    max_sentences: int = 50_000,
    seed: int = 1,
    encoding: str = "utf-8",
    column: str = "text",
    markup: str = "auto",
    processes: int | None = None,
    folder: PathLike | None = None,
    cluster: Cluster = None,
    progress: bool = False,
) -> ParsedCorpus:
    """Parse text with a spaCy model, and split a sample 80/10/10 into train, dev and test sets.

    Args:
        parser: The spaCy model's name or folder.
        sources: Text files, folders, globs, or data sets as `hf:NAME:CONFIG:SPLIT`.
        filter: "paper" drops sentences with inner punctuation, relative clauses or clausal
            subjects. "authors" drops other clauses, auxiliaries and questions too, among others.
            "none" has none of these rules.
        min_share: The share of the filtered sentences that a `Sentence.group` needs to stay: by
            default 0.1, or 0 with no filter.
        max_sentences: The most sentences in the three sets together.
        seed: For the sample and the split.
        encoding: The files' text encoding.
        column: The column or key that holds the text, where a source has records.
        markup: What to undo: "wikitext", "wikiextractor", "wrapped" lines, "none", or "auto".
        processes: How many processes parse. By default, one for each core.
        folder: Where to save the result. The same call goes on from where it was stopped.
        cluster: A Dask cluster, its client or its address, to parse instead of those processes.
        progress: Whether to show progress bars.
    """
    rules, names = filters.filter_named(filter), listed(sources)
    min_share = (0.1 if rules.plain else 0.0) if min_share is None else min_share
    require_share("min_share", min_share)
    require_count("max_sentences", max_sentences)
    require_count("processes", processes := cpu_count() if processes is None else processes)
    require_seed(seed)
    require_apart([] if folder is None else [folder], [parser, *names])
    reader, found = TextReader(encoding, column, markup, lost=filters.LOST), find_sources(names)
    nlp = load_parser(parser := located(parser))
    rules = filters.for_language(rules, nlp.lang)
    settings: dict[str, Any] = {
        "parser": describe(nlp),
        "filter": filter,
        "min_share": float(min_share),
        "max_sentences": int(max_sentences),
        "seed": int(seed),
    }
    removed, splitter = Counter(dict.fromkeys([*rules.rules(), RARE, UNSAMPLED], 0)), Splitter(nlp)
    with ExitStack() as stack:
        client, out = stack.enter_context(connected(cluster)), None
        if folder is not None:
            out = stack.enter_context(PARSED.claim(folder))
            out.contents.require(settings)
        texts = (text for lines in reader.blocks(found) for text in splitter.sentences(lines))
        texts = progress_bar(progress, texts, desc="Reading", unit=" sentences", unit_scale=True)
        candidates = _shuffled_candidates(texts, rules, int(seed), removed)
        report_markup(reader.records.values(), markup)
        settings |= {"text": hash_of(candidates)}
        if out:
            out.contents.require(settings)

        # Shares are of all the filtered sentences, so only without them can parsing stop early.
        enough = len(candidates) if min_share else max_sentences
        job = ParseJob(parser, rules, settings["parser"], out.path / "parsed" if out else None)
        passed, broken = job.run(candidates, enough, client, processes, progress)
        removed.update(broken)
        removed[UNSAMPLED] += len(candidates) - len(passed) - broken.total()
        read = {"sources": names, "read": list(reader.records.values())}
        result = _sampled(passed, removed, settings | read)
        if out:
            result.fill(out)
    return result


def _sampled(passed: list[Sentence], removed: Counter[str], settings: Any) -> ParsedCorpus:
    min_share, max_sentences = settings["min_share"], settings["max_sentences"]
    groups = _groups(passed, min_share)
    frequent = set(groups["group"][groups["kept"]])
    sample = [sentence for sentence in passed if sentence.group in frequent]
    removed.update({RARE: len(passed) - len(sample), UNSAMPLED: len(sample[max_sentences:])})
    if not sample:
        raise _nothing_left(removed, groups, min_share)
    return ParsedCorpus(*_split(sample[:max_sentences]), dict(removed), groups, settings)


def _shuffled_candidates(
    texts: Iterable[str], rules: Filter, seed: int, removed: Counter[str]
) -> list[str]:
    """The distinct sentences that need a parse, in an order that the files' order does not move."""
    by_hash: dict[int, str] = {}
    for text in texts:
        if broken := rules.by_text(text):
            removed[broken] += 1
            continue
        # An uncased model could not tell a test sentence from its twin in training.
        key = xxhash.xxh3_128_intdigest(f"{seed} {text.casefold()}".encode())
        removed[filters.REPEATED] += key in by_hash
        by_hash[key] = min(text, by_hash.get(key, text))
    return [by_hash[key] for key in sorted(by_hash)]


def _groups(sentences: list[Sentence], min_share: float) -> pd.DataFrame:
    counts = Counter(sentence.group for sentence in sentences).most_common()
    table = pd.DataFrame(counts, columns=["group", "sentences"])
    share = table["sentences"] / max(len(sentences), 1)
    return table.assign(share=share, kept=share >= min_share)


def _split(sample: list[Sentence]) -> tuple[list[Sentence], list[Sentence], list[Sentence]]:
    held = max(len(sample) // 10, len(sample) >= 3)
    return sample[2 * held :], sample[held : 2 * held], sample[:held]


def _nothing_left(removed: Counter[str], groups: pd.DataFrame, min_share: float) -> InputError:
    if len(groups):
        return InputError(
            f"No group holds {min_share:.0%} of the {removed[RARE]:,} filtered sentences; the "
            f"largest has {groups['share'].max():.1%}. Give a lower --min-share (min_share=)."
        )
    counts = ", ".join(f"{rule}: {count:,}" for rule, count in removed.most_common(3) if count)
    return InputError(
        f"No sentence passed the filter ({counts}). Check the parser's language, or try "
        '--filter none (filter="none").'
        if counts
        else "The corpus holds no text."
    )
