"""The loss, the recipes and resuming, against the paper's equations under autograd."""

import dataclasses

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests import tree_oracle, zoo
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.probing.kinds.names import resolve_kind
from transformer_lens_bigram.probing.probes import resuming
from transformer_lens_bigram.probing.probes.batches import Examples, packed
from transformer_lens_bigram.probing.probes.objective import Objective
from transformer_lens_bigram.probing.probes.recipe import RECIPES
from transformer_lens_bigram.probing.probes.trainer import Trainer

pytestmark = pytest.mark.one_lens

CPU, DISTANCE = torch.device("cpu"), tlb.DistanceProbe()


def same(first, second):
    return all(
        (a.seed, a.layer) == (b.seed, b.layer)
        and a.projection.equal(b.projection)
        and a.mixing.equal(b.mixing)
        for a, b in zip(first.probes, second.probes, strict=True)
    )


@given(st.lists(st.integers(1, 200), min_size=1, max_size=40))
def test_packed_sentences_never_overlap(lengths):
    places, rows, width = packed(lengths)
    cells = {
        (row, start + n)
        for (row, start), size in zip(places, lengths, strict=True)
        for n in range(size)
    }
    assert len(cells) == sum(lengths)
    assert all(row < rows and place < width for row, place in cells)


class ByAutograd(tlb.DistanceProbe):
    def loss(self, points, targets, parameters):
        return super().loss(points, targets, parameters)


@pytest.mark.parametrize("kind", ["cumulative", ByAutograd, "depth"])
def test_the_loss_and_its_gradients(bert, treebanks, kind):
    target, kind = "depth" if kind == "depth" else "distance", resolve_kind(kind)
    states = tlb.word_states(bert, [*treebanks[1], tlb.Sentence(["cat"], [0])])
    heads = [sentence.heads for sentence in states.sentences]
    projections, mixing = torch.randn(3, zoo.WIDTH, 7) / 10, torch.rand(3, zoo.LAYERS + 1)
    (batch,) = Examples(states, kind, CPU, "test").batches(range(25), 25, slice(None))
    objective = Objective(kind, batch, {"projection": projections}, mixing, MemoryPool())
    losses, gradients = objective.losses(), objective.gradients(of_mixing=True)
    for probe in range(3):
        leaves = [tensor[probe].double().requires_grad_() for tensor in (projections, mixing)]
        loss = tree_oracle.loss([s.double() for s in states], heads, *leaves, target)
        expected = [loss, *torch.autograd.grad(loss, leaves)]
        actual = [losses[probe], gradients["projection"][probe], gradients["mixing"][probe]]
        torch.testing.assert_close(actual, expected, check_dtype=False, rtol=1e-3, atol=1e-4)


def test_the_paper_recipe_is_adam_on_the_papers_equations(bert, treebanks):
    train, dev = (tlb.word_states(bert, part) for part in treebanks[:2])
    examples = [Examples(part, DISTANCE, CPU, "test") for part in (train, dev)]
    trainer = Trainer(*examples, DISTANCE, RECIPES["paper"], seed=3, layers=[1, 2])
    start = trainer.state["live.mix"][1]
    b, a, gamma = (
        t.clone().requires_grad_()
        for t in (trainer.state["live.projection"][1], start[:3], start[-1])
    )
    assert (
        b.shape == (zoo.WIDTH, zoo.WIDTH)
        and 0.049 < b.abs().max() <= 0.05
        and start.abs().max() <= 0.05
    )

    def loss(states, members):
        heads = [states.sentences[i].heads for i in members]
        return tree_oracle.loss([states[i][:3] for i in members], heads, b, gamma * a.softmax(0))

    optimiser = torch.optim.Adam([b, a, gamma], lr=1e-3)
    for epoch in range(4):
        list(trainer.epoch_steps())
        for members in np.random.default_rng([3, 1, epoch]).permutation(96).reshape(3, 32):
            optimiser.zero_grad()
            loss(train, members).backward()
            optimiser.step()
    probe = trainer.probes()[1]
    torch.testing.assert_close(
        [probe.projection, probe.mixing], [b, gamma * a.softmax(0)], rtol=0, atol=2e-5
    )
    assert probe.dev_loss == pytest.approx(loss(dev, range(24)).item(), rel=1e-5)


def test_the_paper_recipe_slows_stops_and_keeps_the_best(bert, treebanks, monkeypatch):
    examples = Examples(tlb.word_states(bert, treebanks[1]), DISTANCE, CPU, "test")
    trainer = Trainer(examples, examples, DISTANCE, RECIPES["paper"], seed=1, layers=[0, 1])
    scripts = [[3, 2, 2.5, 1.99995, 2.1, 2.1, 2.1], [10 - epoch / 10 for epoch in range(40)]]
    rates, projections = [], []
    monkeypatch.setattr(
        trainer,
        "_dev_losses",
        lambda: torch.tensor(
            [scripts[p][trainer.epoch] for p in trainer.state["live.probe"]]
        ).float(),
    )
    while not trainer.finished:
        rates.append(trainer.state["live.rate"][0].item())
        list(trainer.epoch_steps())
        projections.append(trainer.state["live.projection"][:1].clone())
    assert rates[:8] == pytest.approx([1, 1, 1, 0.1, 0.1, 0.01, 0.001, 1])
    assert [probe.epochs for probe in trainer.probes()] == [7, 40]
    assert trainer.probes()[0].projection.equal(projections[3][0])


def test_the_fast_recipe_learns_and_reports_its_own_loss(bert, treebanks, probes):
    states, heads = tlb.word_states(bert, treebanks[1]), [s.heads for s in treebanks[1]]
    untrained = min(
        tree_oracle.loss(states, heads, torch.randn(32, 32) * size, torch.ones(4))
        for size in (0.003, 0.01, 0.03)
    )
    for probe in probes.probes:
        loss = tree_oracle.loss(
            [s[: probe.layer + 1] for s in states], heads, probe.projection, probe.mixing
        )
        assert probe.dev_loss == pytest.approx(loss.item(), rel=1e-4)
        assert probe.dev_loss < 0.8 * untrained and (probe.mixing > 0).all()
    assert not probes.probe(layer=1, seed=1).projection.equal(
        probes.probe(layer=1, seed=2).projection
    )


def test_the_fast_recipe_ignores_the_scale_of_a_layer(folder_of, treebanks):
    model = tlb.load_model(folder_of("gpt2"))
    plain = tlb.train_probes(model, *treebanks[:2], layers=3).probes[0]
    with model.hooks([("blocks.2.hook_resid_post", lambda stream, hook: stream * 2**20)]):
        scaled = tlb.train_probes(model, *treebanks[:2], layers=3).probes[0]
    assert scaled.dev_loss == pytest.approx(plain.dev_loss, rel=0.02)


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_a_stopped_run_goes_on_to_the_same_result(bert, treebanks, tmp_path, monkeypatch, recipe):
    recipe = dataclasses.replace(RECIPES[recipe], most_epochs=5)
    monkeypatch.setattr(resuming, "_SECONDS_BETWEEN", 0)
    options = {"seeds": [1, 2], "recipe": recipe}
    unbroken, steps, step = tlb.train_probes(bert, *treebanks[:2], **options), [], Trainer._step

    def stopping(*args):
        steps.append(None)
        if len(steps) % 8 == 0:
            raise KeyboardInterrupt
        step(*args)

    monkeypatch.setattr(Trainer, "_step", stopping)
    for _ in range(4):
        with pytest.raises(KeyboardInterrupt):
            tlb.train_probes(bert, *treebanks[:2], folder=tmp_path, **options)
    assert same(tlb.train_probes(bert, *treebanks[:2], folder=tmp_path, **options), unbroken)


def test_a_folder_holds_one_run(bert, folder_of, treebanks, tmp_path):
    train, dev, test = treebanks
    tlb.train_probes(bert, dev, dev, layers=0, folder=tmp_path)
    for sentences, options, cause in (
        ([test, dev], {}, "train"),
        ([dev, dev], {"recipe": "paper"}, "recipe"),
    ):
        with pytest.raises(tlb.InputError, match=f"another {cause}"):
            tlb.train_probes(bert, *sentences, layers=0, folder=tmp_path, **options)
    with pytest.raises(tlb.InputError, match=f"{folder_of('bert')}.*{folder_of('bert', 1)}"):
        tlb.train_probes(tlb.load_model(folder_of("bert", 1)), dev, dev, layers=0, folder=tmp_path)
    hooked = bert.hooks([("blocks.0.hook_resid_pre", lambda stream, hook: None)])
    with hooked, pytest.raises(tlb.InputError, match="hooks"):
        tlb.train_probes(bert, train, dev, layers=0, folder=tmp_path / "hooked")


def test_probes_save_and_load(bert, treebanks, probes, tmp_path):
    probes.save(tmp_path / "mine.safetensors")
    loaded = tlb.load_probes(tmp_path / "mine.safetensors", bert)
    assert same(loaded, probes) and loaded.settings == probes.settings
    assert loaded.to_dataframe().equals(probes.to_dataframe())
    (tmp_path / "cut").write_bytes((tmp_path / "mine.safetensors").read_bytes()[:-9])
    assert (tmp_path / "mine.safetensors").stat().st_mode == (tmp_path / "cut").stat().st_mode
    with pytest.raises(tlb.InputError, match="cut short"):
        tlb.load_probes(tmp_path / "cut")


def test_another_models_states_and_probes_are_refused(bert, folder_of, treebanks, probes):
    other, both = (
        tlb.load_model(folder_of("bert", 1)),
        f"{folder_of('bert')}.*{folder_of('bert', 1)}",
    )
    with pytest.raises(tlb.InputError, match=both):
        probes.evaluate(other, treebanks[2])
    with pytest.raises(tlb.InputError, match=both):
        tlb.train_probes(other, tlb.word_states(bert, treebanks[0]), treebanks[1])
    with tlb.random_weights(bert), pytest.raises(tlb.InputError, match="with random weights"):
        probes.parse(bert, ["Bees hum"])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"layers": [4]}, "from 0 to 3"),
        ({"layers": []}, "from 0 to 3"),
        ({"seeds": [-1]}, "seeds"),
        ({"recipe": "slow"}, "fast or paper"),
        ({"kind": "deep"}, "cumulative, single, depth"),
        ({"train": []}, "no training sentence"),
        ({"dev": ["Bees hum"]}, "no heads"),
        ({"train": "train.conllu"}, "read_treebank"),
    ],
)
def test_bad_options(bert, treebanks, options, cause):
    with pytest.raises(tlb.InputError, match=cause):
        tlb.train_probes(bert, **{"train": treebanks[0], "dev": treebanks[1]} | options)


def test_the_fast_recipe_is_not_drowned_by_one_huge_dimension(folder_of, treebanks):
    model, loud = tlb.load_model(folder_of("gpt2")), torch.ones(zoo.WIDTH)
    loud[5] = 1000
    plain = tlb.train_probes(model, *treebanks[:2], layers=0).probes[0]
    with model.hooks([("blocks.0.hook_resid_pre", lambda stream, hook: stream * loud)]):
        drowned = tlb.train_probes(model, *treebanks[:2], layers=0).probes[0]
    assert drowned.dev_loss == pytest.approx(plain.dev_loss, rel=0.05)


def test_probes_refuse_an_edit_that_the_fixed_input_misses(folder_of, probes):
    model = tlb.load_model(folder_of("bert"))
    assert probes.parse(model, ["Bees hum"]).edges == [[(1, 2)]]
    model.W_E.data[7] += 1
    with pytest.raises(tlb.InputError, match="edited"):
        probes.parse(model, ["Bees hum"])
