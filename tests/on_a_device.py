"""Every function gives on an accelerator what it gives on the CPU. test_devices.py runs this.

With a GPU, that is the GPU. Otherwise it is the stand-in of accelerator.py.
"""

import numpy as np
import pandas as pd
import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from transformer_lens_bigram.probing.probes import graphs as graph_module

REAL = torch.cuda.is_available()
if not REAL:
    from tests import accelerator

DEVICE = torch.device("cuda", 0) if REAL else accelerator.DEVICE
simulated = pytest.mark.skipif(REAL, reason="counts what the stand-in sees")
WORDS, PAIRS, EVERY = [" New", " high"], [(" New", " York")], range(zoo.TOKENS)
TEXTS = ["the cat saw a dog.", "a lazy fox jumps over the cat."] * 30


def varied(model, token_ids):
    weights = (token_ids % 3)[:, None, None] / 2
    sizes = model.cfg.n_layers, model.cfg.n_heads, model.cfg.d_head
    return tlb.Intervention(weights, torch.full(sizes, 0.1), torch.ones(1), torch.ones(1, 1))


def from_numpy(model, token_ids):
    """In float64, as NumPy's numbers are."""
    sizes = model.cfg.n_layers, model.cfg.n_heads, model.cfg.d_head
    parts = np.full((1, 1, 1), 0.5), np.full(sizes, 0.1), np.ones(1), np.ones((1, 1))
    return tlb.Intervention(*parts)


class Halved(tlb.DistanceProbe):
    def targets(self, sentence):
        return super().targets(sentence).numpy() / 2  # in float64

    def loss(self, points, targets, parameters):
        return super().loss(points, targets, parameters)


def attached(model, pattern):
    tokens = model.to_tokens("the New York cat")
    with tlb.attach(model, pattern), torch.no_grad():
        first = model(tokens)
    hooks = tlb.make_hooks(model, pattern, tokens.cpu()) + tlb.zero_heads(model, [(0, 1)])
    each = hooks, tlb.keep_self_value(model, [1])
    return first, *(model.run_with_hooks(tokens, fwd_hooks=own).detach() for own in each)


def table(model, folder):
    tlb.save_table(model, folder / "table", k=3, pattern="fl")
    return tlb.load_table(folder / "table", model)


def fitted(model, counts):
    pattern = tlb.fit_pattern(model, counts, [], steps=3)
    return tlb.next_log_probs(model, EVERY, pattern=pattern).exp()


def sampled(model):
    """Rounding can move a draw, and so the rest of its row, but hardly the tokens' shares."""
    unigrams = torch.from_numpy(tlb.sample_counts(model, tokens=600).unigrams)
    return unigrams / unigrams.sum()


BIGRAM_JOBS = {
    "next": lambda m, c, f: [tlb.next_words(m, EVERY, pattern=p) for p in ("flqk", varied)],
    "log-probs": lambda m, c, f: tlb.next_log_probs(m, WORDS, pattern="direct", targets=WORDS),
    "gate": lambda m, c, f: [tlb.self_similarity(m, EVERY, norm=n) for n in (False, True)],
    "hooks": lambda m, c, f: [attached(m, pattern) for pattern in ("flqk", varied)],
    "table": lambda m, c, f: table(m, f),
    "context": lambda m, c, f: [
        tlb.context_words(m, PAIRS, EVERY, method=method, k=3)
        for method in ("in-context", "gradient", "embedding")
    ],
    "value bias": lambda m, c, f: tlb.context_scores(
        m, PAIRS, WORDS, value_bias=True, pattern="fl"
    ),
    "neighbours": lambda m, c, f: [
        tlb.previous_words(m, WORDS, counts=c, pattern="fl"),
        tlb.related_words(m, WORDS, link=" the"),
    ],
    "phrases": lambda m, c, f: [tlb.phrase_words(m, TEXTS, pattern=p) for p in (None, "flqk")],
    "evaluations": lambda m, c, f: [
        (result := tlb.evaluate_next_words(m, c, top_n=3)),
        result.followers,
        result.model,
        tlb.evaluate_context_words(m, c, min_candidates=2, top_n=2, patterns="fl"),
        tlb.evaluate_phrases(m, c, top_n=3),
    ],
    "references": lambda m, c, f: [
        tlb.next_log_probs(m, WORDS, way, targets=[" New", " kiwi"])
        for way in ("calibrated", "averaged", "after-bos", tlb.Averaged(c))
    ],
    "whole words": lambda m, c, f: [
        tlb.next_words(m, WORDS, "fl", whole="words"),
        tlb.context_scores(m, [(" New", " kiwi")], [" kiwi", " cat"]),
        tlb.context_scores(m, [(" New", " kiwi")], [" kiwi", " cat"], method="in-context"),
    ],
    "text": lambda m, c, f: tlb.evaluate_text(m, c, n_tokens=200),
    "explanation": lambda m, c, f: tlb.explain_bigram(m, *PAIRS[0], contexts=c, verify=1),
    "fit": lambda m, c, f: fitted(m, c),
    "samples": lambda m, c, f: sampled(m),
    "heads": lambda m, c, f: tlb.map_heads(m, c, fitted=varied, top_n=3),
    "compare": lambda m, c, f: [
        tlb.compare_corpora(m, {"once": c, "twice": c + c}, pattern="fl"),
        tlb.compare_models({"a": m, "b": m}, pattern=["fl", "mlp"]),
    ],
    "float64 pattern": lambda m, c, f: [
        tlb.next_words(m, WORDS, pattern=from_numpy),
        tlb.context_scores(m, PAIRS, WORDS, pattern=from_numpy),
        attached(m, from_numpy),
    ],
    "open gates": lambda m, c, f: tlb.qk_gate(m, EVERY, threshold=0.5),
    "runs": lambda m, c, f: [
        tlb.run_evaluation(m, c, patterns="fl", top_n=3),
        tlb.run_head_map(m, c, fitted=False, top_n=3),
        tlb.run_agreement(m, tlb.agreement_pairs(4)).items,
    ],
    "scores": lambda m, c, f: tlb.score_sentences(m, [f"{t} {n}" for n, t in enumerate(TEXTS)]),
}


def assert_alike(found, expected):
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif hasattr(expected, "to_dataframe"):
        assert_alike(found.to_dataframe(), expected.to_dataframe())
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected, rtol=0, atol=2e-3)
    elif isinstance(expected, torch.Tensor):
        torch.testing.assert_close(found.cpu(), expected, rtol=1e-3, atol=2e-3)
    else:
        assert found == expected


@pytest.fixture(scope="module")
def both(folder_of):
    return lambda name: [tlb.load_model(folder_of(name), device=on) for on in (DEVICE, "cpu")]


@pytest.fixture(scope="module")
def decoders(both):
    return both("gpt2")


@pytest.mark.parametrize("job", BIGRAM_JOBS)
def test_bigram_knowledge(job, decoders, counts, tmp_path):
    assert_alike(*(BIGRAM_JOBS[job](model, counts, tmp_path) for model in decoders))


def test_processed_weights_beside_their_checkpoint_on_the_cpu(both):
    def results(model):
        model.enable_compatibility_mode(disable_warnings=True)
        scores = tlb.context_scores(model, PAIRS, WORDS, value_bias=True, pattern="fl")
        return tlb.next_log_probs(model, WORDS, pattern="flqk"), scores

    assert_alike(*map(results, both("gpt2")))


@pytest.mark.parametrize("kind", ["cumulative", "depth"])
def test_probing(kind, both, treebanks, tmp_path):
    def results(model, folder):
        few = [sentences[:8] for sentences in treebanks]
        options = {
            "kind": kind,
            "random_control": kind == "depth",
            "cache": folder,
            "folder": folder,
        }
        (run,) = tlb.sweep_probes(model, *few, **options).values()
        found = [run.probes, tlb.word_states(model, few[2], cache=folder)[0]]
        if kind == "depth":
            return [*found, run.probes.depths(model, few[2])]
        scored = tlb.evaluate_agreement(model, tlb.agreement_pairs(4), probes=run.probes)
        found += [run.probes.parse(model, few[2], layer=1), run.probes.distances(model, few[2])]
        return [*found, scored.items, run.probes.layouts(model, few[2][:1]).to_dataframe().shape]

    assert_alike(*map(results, both("bert"), (tmp_path / "a", tmp_path / "b")))


def test_a_kind_of_the_users_own(both, treebanks):
    def results(model):
        few = treebanks[0][:8]
        return tlb.train_probes(model, few, few, kind=Halved(), layers=1).evaluate(model, few)

    assert_alike(*map(results, both("bert")))


def passes(model, job):
    """The rows of each forward pass."""
    rows = []
    with model.embed.register_forward_hook(lambda *call: rows.append(len(call[2]))):
        job()
    return rows


@simulated
def test_batches_follow_the_free_memory(decoders, monkeypatch):
    model = decoders[0]
    assert max(passes(model, lambda: tlb.next_words(model, EVERY, pattern="fl"))) == zoo.TOKENS
    monkeypatch.setattr(accelerator.memory, "free", 2**20)
    assert (
        16
        < max(passes(model, lambda: tlb.next_words(model, EVERY, pattern="fl")))
        <= 2**14 // zoo.ROWS
    )


def added_waits(job, small, large):
    counted = []
    for size in (small, small, large):  # the first call makes checks of its own
        accelerator.waits.clear()
        job(size)
        counted.append(accelerator.waits.total())
    return counted[2] - counted[1]


@simulated
def test_inner_loops_add_no_wait_for_the_device(decoders, counts, both, treebanks):
    decoder, bert = decoders[0], both("bert")[0]
    tokens = torch.zeros(96, 1, dtype=torch.long, device=DEVICE)
    own = added_waits(lambda n: [decoder(tokens, use_cache=False) for _ in range(n)], 2, 6)
    assert added_waits(lambda n: tlb.fit_pattern(decoder, counts, [], steps=n), 2, 6) == own
    # The same number of epochs, with two steps in each instead of one.
    states = tlb.word_states(bert, treebanks[0][:64])
    dev = states.subset([0])
    assert added_waits(lambda n: tlb.train_probes(bert, states.subset(range(n)), dev), 32, 64) == 0
    accelerator.waits.clear()
    tlb.sample_counts(decoder, tokens=48)
    assert accelerator.waits["copy"] <= 2


def trained(model, treebanks, **options):
    recipe = tlb.Recipe(batch_size=4, most_epochs=3, schedule="plateau", rate=0.01, patience=1)
    probes = tlb.train_probes(model, treebanks[0][:31], treebanks[1][:5], recipe=recipe, **options)
    return [probes, *(probe.projection for probe in probes.probes)]


@pytest.fixture
def graphs(monkeypatch):
    if not REAL:
        monkeypatch.setattr(graph_module, "can_capture", lambda device: True)
        monkeypatch.setattr(graph_module, "captured", lambda run, *_: accelerator.Graph(run))


@pytest.mark.parametrize("options", [{}, {"kind": "single", "layers": [1, 3]}])
def test_graphs_of_resident_batches_train_the_same_probes(graphs, both, treebanks, options, caplog):
    assert_alike(*(trained(model, treebanks, **options) for model in both("bert")))
    assert "without CUDA graphs" not in caplog.text


@simulated
def test_a_graph_that_replays_wrongly_is_dropped(graphs, both, treebanks, monkeypatch, caplog):
    monkeypatch.setattr(accelerator.Graph, "replay", lambda graph: None)
    assert_alike(*(trained(model, treebanks) for model in both("bert")))
    assert "without CUDA graphs" in caplog.text


@simulated
def test_a_step_copies_nothing_and_launches_little(graphs, both, treebanks):
    bert, counted = both("bert")[0], []
    states = tlb.word_states(bert, treebanks[0][:1] * 400)
    for count in (4, 200, 400):  # the first call makes checks of its own
        accelerator.work.clear()
        recipe = tlb.Recipe(batch_size=4, most_epochs=1)
        tlb.train_probes(bert, states.subset(range(count)), states.subset([0]), recipe=recipe)
        counted.append(accelerator.work.copy())
    added = counted[2] - counted[1]
    assert added["copies"] == 0 and added["launches"] < 8 * 50


@simulated
def test_an_evaluation_leaves_its_logits_on_the_device(decoders, counts, monkeypatch):
    # The record's hash of the weights is one copy, which a tiny model's logits do not outweigh.
    monkeypatch.setattr("transformer_lens_bigram.bigram.evaluation.result.digest", lambda model: "")
    monkeypatch.setattr("transformer_lens_bigram.model.identity.digest", lambda model: "")
    queries, passes = len(tlb.select_queries(counts)), 1 + zoo.LAYERS * (zoo.HEADS + 1)
    accelerator.to_host.values = 0
    tlb.map_heads(decoders[0], counts, top_n=3)
    assert accelerator.to_host.values < 0.5 * passes * queries * zoo.TOKENS


@simulated
def test_a_model_that_is_spread_over_two_devices(folder_of, oracle, treebanks):
    from accelerate.hooks import AlignDevicesHook, add_hook_to_module

    weights, whole = (zoo.load_plain(folder_of("gpt2")) for _ in range(2))
    body = weights.transformer
    for part, device in zip([*body.h, body.ln_f], ["cpu", DEVICE, DEVICE, "cpu"], strict=True):
        add_hook_to_module(part.to(device), AlignDevicesHook(device))
    spread, whole = tlb.load_model(weights), tlb.load_model(whole)
    for call in (
        lambda model: tlb.next_log_probs(model, range(zoo.TOKENS), pattern="flqk", depth=1),
        lambda model: tlb.context_scores(model, [(5, 9)], [3, 40], pattern="fl"),
        lambda model: tlb.word_states(model, treebanks[0], cache=False)[0],
        lambda model: tlb.score_sentences(model, treebanks[0]),
    ):
        torch.testing.assert_close(call(spread), call(whole), rtol=2e-3, atol=2e-3)


@simulated
def test_the_stand_in_is_strict():
    here, there = torch.ones(2), torch.ones(2, device=DEVICE)
    wide = there.double, lambda: here.double().to(DEVICE), lambda: here.double().copy_(there)
    for mistake in (lambda: here + there, lambda: here[there.long()], there.numpy, *wide):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()
    assert np.array_equal((there[here.long()] + here[0]).cpu(), [2, 2])
