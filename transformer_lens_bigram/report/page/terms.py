"""The terms that a section of the report defines, where its results use them."""

from collections.abc import Mapping

TERMS = {
    "average precision": (
        "A score from 0 to 1 for a ranking. At 10, it is 1 if the corpus's ten best items come "
        "first, and it falls as they sink."
    ),
    "gain": (
        "How much likelier the corpus's followers are under a pattern than by their frequency "
        "alone, in nats."
    ),
    "pattern": "A weight for each attention head of a model that reads one token, with no context.",
    "nat": "The unit of natural-log probabilities.",
    "calibrated": "Each head outputs what it does on average in text that the model writes.",
    "fl": "First Layer: only the heads of the first block are on.",
    "flqk": (
        "Only those heads of the first block are on in which the token strongly attends to itself."
    ),
    "mlp": "No head is on, which leaves the multilayer perceptrons (MLPs).",
    "second": "Only the heads of the second block are on.",
    "first-two": "Only the heads of the first two blocks are on.",
    "direct": (
        "The first block's output goes straight to the prediction, under the best of fl, flqk and"
        " mlp."
    ),
    "averaged": "The real model's prediction after the word, averaged over many contexts.",
    "unigram": (
        "A control that predicts tokens by their frequency in the corpus, whatever came before."
    ),
    "untouched": "A control: the real model, with no pattern.",
    "after-bos": "A control: the real model, on the word after a beginning-of-sequence token.",
    "bigram": "A control that predicts from the corpus's smoothed counts of pairs of tokens.",
    "model": "The real model, which reads the whole context.",
    "in-context": "The real model reads each candidate before the bigram.",
    "embedding": "A control that ranks candidates by how like the follower's their embedding is.",
    "chance": "A control: the score of a random ranking.",
    "loss": "Minus the mean log-probability of the tokens, in nats. Lower is better.",
    "KL divergence": (
        "The Kullback-Leibler divergence: how far a prediction is from the real model's, in nats."
        " It is 0 for the same."
    ),
    "head": "One of the attention heads of a block. Blocks and heads count from 0.",
    "MLP": "The multilayer perceptron of a block, which is made of neurons.",
    "ablation": "Setting the output of some neurons or heads to zero, at every position.",
    "effect": (
        "How much a part adds to the follower's log-odds, by its activation times its gradient."
    ),
    "probe": "A small model that is trained to read syntax from the states of one layer.",
    "layer": "Layer 0 is the embeddings, and layer k is the state after k blocks.",
    "arc": "A link from a word to one that depends on it. Gold arcs are the treebank's.",
    "UUAS": (
        "The undirected unlabelled attachment score: the share of the gold arcs that a probe "
        "finds, whatever their direction."
    ),
    "LAS and UAS": (
        "The labelled and unlabelled attachment scores: the shares of words that get the right "
        "head, with and without the right relation."
    ),
    "global and local": (
        "Global arcs join the sentence's root to its dependents. Local arcs lie beneath those, "
        "such as inside the subject (nsubj) or the object."
    ),
    "Expected Layer": (
        "The mean layer at which UUAS rises. A lower one means that a structure is built earlier."
    ),
    "linear chain": "A control that joins each word to the next.",
    "random weights": "A control: the same probes on the same architecture, untrained.",
    "control task": "A control: the same probe, learning a random tag for each word type.",
    "each word's commonest tag": "A control that knows no context.",
    "surprisal": "Minus the log-probability of a word in its context, in nats.",
}
_FITTED = {
    "corpus": "Weights that were learnt from a corpus's counts.",
    "own samples": "Weights that were learnt from text that the model wrote.",
}


def defined(*terms: str, fitted_to: Mapping[str, str] | None = None) -> dict[str, str]:
    """Any other term is the name of a pattern, which may have been fitted."""

    def meaning(term: str) -> str:
        usual = TERMS.get("averaged" if term.startswith("averaged") else term)
        fitted = _FITTED.get((fitted_to or {}).get(term, ""))
        return fitted or usual or "A pattern that this report's author chose."

    return {term: meaning(term) for term in terms}
