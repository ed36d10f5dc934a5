"""Word states, trees and probes as the definitions state them, with none of the package's code."""

import random
from itertools import combinations

import numpy as np
import torch
from scipy.sparse.csgraph import shortest_path


def is_t5(plain):
    return plain.config.model_type == "t5"


def hidden_states(plain, ids):
    """Hugging Face's own, but with the last taken before any final norm."""
    body, before_norm = plain.base_model, []
    owner = getattr(body, "decoder", getattr(body, "encoder", body) if is_t5(plain) else body)
    names = ("ln_f", "norm", "final_layer_norm", "final_norm")
    norms = [getattr(owner, name) for name in names if hasattr(owner, name)]
    hooks = [n.register_forward_pre_hook(lambda _, given: before_norm.extend(given)) for n in norms]
    with torch.no_grad():
        states = list(body(torch.tensor([ids]), output_hidden_states=True).hidden_states)
    for hook in hooks:
        hook.remove()
    return torch.stack(states[:-1] + (before_norm or states[-1:]))[:, 0]


def word_states(plain, tokenizer, text, words, bos=True):
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    if is_t5(plain):
        before, after = [], [tokenizer.eos_token_id]
    elif tokenizer.cls_token:
        before, after = [tokenizer.cls_token_id], [tokenizer.sep_token_id]
    else:
        before, after = [tokenizer.bos_token_id] * bos, []
    states = hidden_states(plain, before + encoded["input_ids"] + after)[:, len(before) :]
    pooled, end = [], 0
    for word in words:
        start = text.index(word, end)
        end = start + len(word)
        inside = [i for i, (a, b) in enumerate(encoded["offset_mapping"]) if a < end and b > start]
        pooled.append(states[:, inside].mean(1))
    return torch.stack(pooled, 1)


def assert_close_in_16_bits(actual, expected, relative=1e-3):
    assert actual.shape == expected.shape
    assert ((actual - expected).abs() <= relative * expected.abs().amax(-1, keepdim=True)).all()


def tree_distances(heads):
    graph = np.zeros((len(heads), len(heads)))
    for word, head in enumerate(heads):
        if head:
            graph[word, head - 1] = 1
    return shortest_path(graph, directed=False)


def kruskal(distances, words):
    parts, edges = {word: {word} for word in words}, set()
    for a, b in sorted(combinations(words, 2), key=lambda pair: distances[pair]):
        if parts[a] is not parts[b]:
            joined = parts[a] | parts[b]
            parts |= dict.fromkeys(joined, joined)
            edges.add((a, b))
    return edges


def distances(states, projection, mixing):
    words = torch.einsum("l,lwd->wd", mixing, states)
    return ((words[:, None] - words[None]) @ projection).square().sum(-1)


def loss(states, heads, projection, mixing, target="distance"):
    total = 0
    for words, tree in zip(states, heads, strict=True):
        gold = torch.tensor(tree_distances(tree))
        if target == "depth":
            points = torch.einsum("l,lwd->wd", mixing, words) @ projection
            total += (points.square().sum(-1) - gold[tree.index(0)]).abs().mean()
        else:
            total += (distances(words, projection, mixing) - gold).abs().mean()
    return total / len(states)


def pooled_violators(curve):
    """Isotonic regression, by pooling neighbours whose means fall."""
    pools = []
    for value in curve:
        pools.append([value])
        while len(pools) > 1 and np.mean(pools[-2]) > np.mean(pools[-1]):
            pools[-2:] = [pools[-2] + pools[-1]]
    return [np.mean(pool) for pool in pools for _ in pool]


def expected_layer(curve, clamp=False):
    steps = [curve[layer] - curve[layer - 1] for layer in range(1, len(curve))]
    steps = [max(step, 0) for step in steps] if clamp else steps
    return (
        sum(n * step for n, step in enumerate(steps, 1)) / sum(steps)
        if sum(steps) > 1e-9
        else np.nan
    )


def conllu(count, seed):
    """Sentences of a small grammar, such as `the big cat on a mat saw the dog.`"""
    rng, blocks = random.Random(seed), []

    def phrase(label, head, depth=0):
        noun = {
            "form": rng.choice(["cat", "dog", "fox", "York"]),
            "upos": "NOUN",
            "label": label,
            "head": head,
        }
        words = [{"form": rng.choice(["the", "a"]), "upos": "DET", "label": "det", "head": noun}]
        for _ in range(rng.randrange(3)):
            words.append(
                {"form": rng.choice(["high", "lazy"]), "upos": "ADJ", "label": "amod", "head": noun}
            )
        return [
            *words,
            noun,
            *(preposition(noun, depth + 1) if not depth and rng.random() < 0.3 else []),
        ]

    def preposition(head, depth=1):
        word = {"form": rng.choice(["on", "over"]), "upos": "ADP", "label": "prep", "head": head}
        return [word, *phrase("pobj", word, depth)]

    for _ in range(count):
        verb = {"form": rng.choice(["jumps", "saw"]), "upos": "VERB", "label": "ROOT", "head": None}
        words = [
            *phrase("nsubj", verb),
            verb,
            *(phrase("dobj", verb) if rng.random() < 0.6 else preposition(verb)),
        ]
        words.append({"form": ".", "upos": "PUNCT", "label": "punct", "head": verb})
        number = {id(word): n for n, word in enumerate(words, 1)} | {id(None): 0}
        blocks.append(
            "".join(
                f"{n}\t{w['form']}\t_\t{w['upos']}\t_\t_\t{number[id(w['head'])]}\t{w['label']}\t_\t"
                + ("SpaceAfter=No\n" if n == len(words) - 1 else "_\n")
                for n, w in enumerate(words, 1)
            )
        )
    return "\n".join(blocks)
