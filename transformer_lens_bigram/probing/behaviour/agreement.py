"""Scoring minimal pairs, and probing their grammatical sentences."""

import logging
from collections.abc import Iterable
from typing import Any, cast

import xxhash

from transformer_lens_bigram.corpus.counts import BigramCounts
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import borrows_model
from transformer_lens_bigram.model.hooking import hook_names, hooks_record
from transformer_lens_bigram.model.identity import identify
from transformer_lens_bigram.model.tokens.unknown import require_mostly_known
from transformer_lens_bigram.probing.analysis.evaluation import ProbeEvaluation
from transformer_lens_bigram.probing.behaviour.agreement_items import agreement_pairs
from transformer_lens_bigram.probing.behaviour.agreement_result import Agreement
from transformer_lens_bigram.probing.behaviour.pair_scores import SCORES, scored_items
from transformer_lens_bigram.probing.behaviour.sentence_scores import unknown_share
from transformer_lens_bigram.probing.behaviour.token_scores import TokenScorer
from transformer_lens_bigram.probing.kinds.structural import DistanceProbe
from transformer_lens_bigram.probing.probes.trained import Probes
from transformer_lens_bigram.storage.atomic import PathLike
from transformer_lens_bigram.treebank.pairs.reading import MinimalPair, as_pairs
from transformer_lens_bigram.treebank.parsing.parser import labels_of, parse_texts
from transformer_lens_bigram.treebank.schemes import SPACY, frequent_labels, scheme_of
from transformer_lens_bigram.treebank.sentence import Sentence, treebank_hash

logger = logging.getLogger(__name__)


@borrows_model
def evaluate_agreement(
    model: Model,
    pairs: Iterable[MinimalPair | tuple[str, str]] | None = None,
    *,
    probes: Probes | None = None,
    parser: PathLike | None = None,
    masking: str = "token",
    bos: bool = True,
    score: str = "sum",
    unigrams: BigramCounts | None = None,
    progress: bool = False,
) -> Agreement:
    """Test whether the model scores each grammatical sentence above its ungrammatical twin.

    Args:
        model: A masked or causal model.
        pairs: `MinimalPair`s, or (good, bad) texts. By default, those of `agreement_pairs`.
        probes: Trained distance probes, with which the good sentences are probed too.
        parser: A spaCy model, to make the trees of pairs that have none.
        masking: What a masked model does not see: the "token", or the rest "within-word" too.
        bos: Whether a causal model reads a beginning-of-sequence token first.
        score: What decides a pair: the "sum" of its tokens' log-probabilities, their "mean", or
            "slor", which is that mean less the mean of their log-probabilities as unigrams.
        unigrams: A corpus's counts, which "slor" needs.
        progress: Whether to show progress bars.
    """
    scorer = TokenScorer(model, masking=masking, bos=bos)
    if score not in SCORES:
        raise InputError(f"score must be one of {', '.join(SCORES)}, not {score!r}.")
    if unigrams is not None:
        unigrams.require_model(model)
    elif score == "slor":
        raise InputError("SLOR needs a corpus's counts. Give them with --unigrams (unigrams=).")
    if not (probes is None or isinstance(probes, Probes)):
        raise InputError("probes must be trained probes. Open saved ones with load_probes.")
    if parser is not None and probes is None:
        raise InputError("A parser makes trees for probes. Give --probes (probes=) too.")
    given = agreement_pairs(scheme=scheme_for(probes)) if pairs is None else as_pairs(pairs)
    texts = [text for pair in given for text in (pair.good, pair.bad)]
    require_mostly_known(unknown := unknown_share(model, texts), "these pairs' words")
    trees, probed = [], None
    if probes is not None:  # first, since it is the quicker and has more ways to refuse
        probes.require_kind(DistanceProbe)
        trees = _trees(given, probes, parser)
        probed = cast(
            ProbeEvaluation, probes.evaluate(model, trees, cache=False, progress=progress)
        )
    items = scored_items(scorer, given, score, unigrams, progress)
    made = provenance(model, given, probes, parser, masking, bos, score, unigrams)
    made["unknown_share"] = unknown
    return Agreement(items, trees, probed, made)


def provenance(
    model: Model,
    pairs: list[MinimalPair],
    probes: Probes | None,
    parser: PathLike | None,
    masking: str,
    bos: bool,
    score: str,
    unigrams: BigramCounts | None,
) -> dict[str, Any]:
    scoring: dict[str, Any] = (
        {"bos": bool(bos)} if anatomy.is_causal(model) else {"masking": masking}
    )
    if score != "sum":
        scoring["score"] = score
    if unigrams is not None:
        scoring["unigrams"] = unigrams.digest
    texts = repr([(pair.condition, pair.good, pair.bad) for pair in pairs])
    return hooks_record(hook_names(model)) | {
        "model": identify(model).record(),
        "pairs": {"count": len(pairs), "hash": xxhash.xxh3_128_hexdigest(texts.encode())},
        "trees": probes
        and [parser and str(parser), treebank_hash(p.tree for p in pairs if p.tree)],
        "scoring": scoring,
        "probes": probes and probes.settings | {"seeds": probes.seeds, "layers": probes.layers},
    }


def scheme_for(probes: Probes | None) -> str:
    """The scheme in which to draw the generated items' trees."""
    if probes is None:
        return SPACY
    if scheme := scheme_of(probes.settings["labels"]):
        return scheme
    raise InputError(
        "These probes' treebank has neither spaCy's English labels nor Universal Dependencies'. "
        "If it draws prepositions as one of them does, give --scheme (agreement_pairs(scheme=))."
    )


def _trees(pairs: list[MinimalPair], probes: Probes, parser: PathLike | None) -> list[Sentence]:
    known = [pair.tree for pair in pairs if pair.tree]
    bare = [pair.good for pair in pairs if not pair.tree]
    if bare and parser is None:
        raise InputError(
            "Probes need the good sentences' trees. Give --parser (parser=): a spaCy model with "
            "the labels of the probes' treebank, such as en_core_web_lg."
        )
    sources = {"The pairs' trees": frequent_labels(known)}
    if parser is not None and bare:
        sources[f"The trees of {parser}"] = labels_of(parser)
    ours = scheme_of(probes.settings["labels"])
    for source, labels in sources.items():
        if ours and (theirs := scheme_of(labels)) and theirs != ours:
            raise InputError(
                f"{source} are in the {theirs} scheme, and the probes were trained on {ours}, "
                "which draws other arcs. Use one scheme for both."
            )
    parsed = iter(parse_texts(parser, bare) if parser is not None and bare else ())
    return [pair.tree or next(parsed) for pair in pairs]
