"""The paper's kind of item: The pilots behind the farmer admire/admires old bridges."""

import math
from itertools import permutations, product

import numpy as np

from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.errors import InputError, require_count, require_seed
from transformer_lens_bigram.treebank.pairs.reading import MinimalPair
from transformer_lens_bigram.treebank.schemes import SPACY, UD
from transformer_lens_bigram.treebank.sentence import Sentence, spaced

# Each of these nouns and verbs inflects with a plain -s.
_PEOPLE = (
    "artist banker chef clerk dentist driver editor engineer historian lawyer librarian merchant "
    "musician neighbor nurse painter poet priest reporter sailor scientist soldier student tourist"
)
_PREPOSITIONS = "alongside behind beside near with"
_OBJECTS = {
    "admire": "old bridges, brave leaders, tall towers",
    "bring": "fresh flowers, heavy boxes, small gifts",
    "build": "wooden boats, tiny houses, simple machines",
    "buy": "cheap tickets, new shoes, ripe apples",
    "collect": "rare coins, foreign stamps, ancient maps",
    "describe": "strange dreams, recent events, distant places",
    "eat": "green vegetables, sweet cakes, large meals",
    "enjoy": "long walks, quiet evenings, funny stories",
    "explain": "basic rules, difficult ideas, common mistakes",
    "grow": "red roses, sweet potatoes, wild herbs",
    "hate": "loud noises, cold mornings, crowded trains",
    "ignore": "rude comments, early warnings, minor problems",
    "prefer": "short meetings, dark colors, small towns",
    "receive": "kind letters, monthly payments, urgent messages",
    "remember": "happy days, old songs, familiar faces",
    "sell": "used cars, warm coats, fine wines",
    "wear": "black gloves, thick glasses, bright shirts",
    "write": "short poems, detailed reports, angry letters",
}
_UPOS = "DET NOUN ADP DET NOUN VERB ADJ NOUN PUNCT"
_TREES = {
    SPACY: ((2, 6, 2, 5, 3, 0, 8, 6, 6), "det nsubj prep det pobj root amod dobj punct"),
    UD: ((2, 6, 5, 5, 2, 0, 8, 6, 6), "det nsubj case det nmod root amod obj punct"),
}
_NUMBERS = list(product(["singular", "plural"], repeat=2))


@seldom_collecting()
def agreement_pairs(n: int = 1000, *, scheme: str = SPACY, seed: int = 1) -> list[MinimalPair]:
    """Generate distinct English minimal pairs of subject-verb agreement, with their trees.

    One is "The artists behind the chef admire/admires old bridges." They take the four combinations
    of a singular or plural subject and nearer noun in turn.

    Args:
        n: How many pairs to make. A larger number only adds to those of a smaller one.
        scheme: How the trees are drawn: "spacy" for spaCy's English labels, or "ud".
        seed: For the choice of words.
    """
    if not isinstance(scheme, str) or scheme not in _TREES:
        raise InputError(f"scheme must be one of {', '.join(_TREES)}, not {scheme!r}.")
    require_seed(seed)
    nouns, prepositions = list(permutations(_PEOPLE.split(), 2)), _PREPOSITIONS.split()
    actions = [(verb, thing) for verb, things in _OBJECTS.items() for thing in things.split(", ")]
    shape = len(nouns), len(prepositions), len(actions)
    require_count("n", n, most=math.prod(shape))
    # The start of a shuffle, so that a larger n only adds items.
    drawn = np.random.default_rng(seed).permutation(math.prod(shape))[:n]
    return [
        _item(nouns[pair], prepositions[link], actions[action], _NUMBERS[place % 4], scheme)
        for place, (pair, link, action) in enumerate(np.stack(np.unravel_index(drawn, shape), 1))
    ]


def _item(
    nouns: tuple[str, ...],
    link: str,
    action: tuple[str, str],
    numbers: tuple[str, ...],
    scheme: str,
) -> MinimalPair:
    verb, thing = action
    subject, attractor = (
        f"{noun}s" if number == "plural" else noun
        for noun, number in zip(nouns, numbers, strict=True)
    )
    forms = (verb, verb + "s") if numbers[0] == "plural" else (verb + "s", verb)
    good, bad = (["The", subject, link, "the", attractor, form, *thing.split()] for form in forms)
    (text, spans), (heads, labels) = spaced(good), _TREES[scheme]
    spans.append((len(text), len(text) + 1))
    tree = Sentence([*good, "."], heads, labels.split(), _UPOS.split(), text + ".", spans)
    return MinimalPair(tree.text, " ".join(bad) + ".", "-".join(numbers), tree)
