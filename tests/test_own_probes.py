"""A user's own kinds of probe and recipes, and probes that read another model."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.probing.probes.recipe import RECIPES

pytestmark = pytest.mark.one_lens

EXAMPLE = Path(__file__).parent.parent / "tests/word_class_probe.py"
PLAIN = replace(RECIPES["paper"], name="plain", most_epochs=3, rate=0.01, schedule="linear")


def by_first_letter(sentences):
    """Tags that a word's own state gives away."""
    return [
        replace(s, upos=["NOUN" if word < "h" else "VERB" for word in s.words]) for s in sentences
    ]


class Length(tlb.ProbeKind):
    cumulative = False

    def parameters(self, projection):
        return {"projection": projection[:, :1], "bias": torch.randn(1)}

    def targets(self, sentence):
        return torch.tensor([len(word) for word in sentence.words])

    def loss(self, points, targets, parameters):
        return (points[..., 0] + parameters["bias"] - targets).square().mean(1)

    def scores(self, points, sentences, parameters):
        gold = torch.stack([self.targets(sentence) for sentence in sentences])
        return {"error": (points[..., 0] + parameters["bias"][..., None] - gold).abs()}


def test_a_kind_is_trained_and_scored_as_plain_torch_would(bert, treebanks):
    train, test = (tlb.word_states(bert, part) for part in (treebanks[0], treebanks[2]))
    still = replace(PLAIN, rate=0)
    start = tlb.train_probes(bert, train, train, kind=Length, recipe=still, layers=2).probe()
    weights = [t.clone().requires_grad_() for t in (start.projection, start.parameters["bias"])]

    def errors(states, index):
        lengths = torch.tensor([len(word) for word in states.sentences[index].words])
        return (states[index][2] @ weights[0])[:, 0] + weights[1] - lengths

    adam = torch.optim.Adam(weights)
    orders = [np.random.default_rng([1, 1, epoch]).permutation(96) for epoch in range(3)]
    for step, members in enumerate(np.concatenate(orders).reshape(9, 32)):
        adam.param_groups[0]["lr"] = 0.01 * min(step / 9 / 0.02 + 0.01, 1 - step / 9)
        adam.zero_grad()
        torch.stack([errors(train, i).square().mean() for i in members]).mean().backward()
        adam.step()
    probes = tlb.train_probes(bert, train, train, kind=Length(), recipe=PLAIN, layers=[1, 2])
    found = probes.probe(layer=2)
    torch.testing.assert_close(
        [found.projection, found.parameters["bias"]], weights, atol=1e-5, rtol=0
    )
    expected = torch.cat([errors(test, i) for i in range(len(test))]).abs().mean().item()
    assert probes.evaluate(bert, test).scores["error"][1] == pytest.approx(expected, 1e-4)


def test_the_example_from_the_command_to_the_report(bert, folder_of, treebanks, tmp_path, capsys):
    sets, (train, dev, test) = [], map(by_first_letter, treebanks)
    for name, sentences in {"train": train, "dev": dev, "test": test}.items():
        tlb.write_treebank(sentences, tmp_path / f"{name}.conllu")
        sets.append(f"--{name}={tmp_path / name}.conllu")
    kind, out = f"{shutil.copy(EXAMPLE, tmp_path)}:WordClass", tmp_path / "tags"
    command = ["probe", str(folder_of("bert")), *sets, "--kind", kind, f"--out={out}"]
    assert main([*command, "--format=json"]) == 0
    printed = [row["accuracy"] for row in json.loads(capsys.readouterr().out)]
    nouns = np.mean([tag == "NOUN" for sentence in test for tag in sentence.upos])
    assert len(printed) == zoo.LAYERS + 1 and max(printed) > max(nouns, 1 - nouns)
    assert "Accuracy is 0." in tlb.write_report(out).read_text("utf-8")

    again = tlb.load_probes(out, kind=kind).evaluate(bert, test)
    assert again.scores["accuracy"].tolist() == pytest.approx(printed)
    with pytest.raises(tlb.InputError, match=r"--kind FILE\.py:WordClass"):
        tlb.load_probes(out).evaluate(bert, test)
    with pytest.raises(tlb.InputError, match="of the kind WordClass, not Length"):
        tlb.load_probes(out, kind=Length)
    (tmp_path / EXAMPLE.name).write_text(
        EXAMPLE.read_text().replace("-log_probs", "-2 * log_probs")
    )
    assert main(command) == 1
    assert "another version of its kind" in capsys.readouterr().err


def test_a_subclass_of_the_distance_probe_gets_expected_layers(bert, treebanks):
    class Same(tlb.DistanceProbe):
        def loss(self, points, targets, parameters):
            differences = points[:, :, None] - points[:, None]
            return (differences.square().sum(-1) - targets).abs().mean((1, 2))

    ours, theirs = (
        tlb.train_probes(bert, *treebanks[:2], kind=kind, recipe=tlb.Recipe(most_epochs=2))
        for kind in ("cumulative", Same)
    )
    for pair in zip(ours.probes, theirs.probes, strict=True):
        torch.testing.assert_close(*(probe.projection for probe in pair), atol=1e-4, rtol=0)
    assert "global" in set(theirs.evaluate(bert, treebanks[2]).expected_layers()["structure"])


@pytest.mark.parametrize(
    "change",
    [
        {"rank": 5},
        {"rate": 0.01},
        {"mixing_rate": 0.01},
        {"mixing_every": 1},
        {"batch_size": 16},
        {"most_epochs": 2},
        {"most_sentences": 96},
        {"schedule": "plateau"},
        {"standardise": False},
        {"start": "uniform"},
    ],
    ids=str,
)
def test_each_field_of_a_recipe_counts(bert, treebanks, change):
    base = tlb.Recipe(most_epochs=3)
    before, after = (
        tlb.train_probes(bert, *treebanks[:2], layers=1, recipe=recipe).probe()
        for recipe in (base, replace(base, **change))
    )
    assert before.dev_loss != after.dev_loss
    assert after.epochs == change.get("most_epochs", 1 if "most_sentences" in change else 3)


def test_patience_ends_a_standardised_run_of_several_layers(bert, treebanks):
    recipe = tlb.Recipe(patience=1, rate=0.1, schedule="plateau")
    probes = tlb.train_probes(bert, *treebanks[:2], recipe=recipe).to_dataframe()
    assert probes["epochs"].nunique() > 1 and probes["epochs"].max() < 40


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"recipe": tlb.Recipe(rank=0)}, "rank must be"),
        (lambda: {"recipe": tlb.Recipe(schedule="cosine")}, "linear or plateau"),
        (lambda: {"kind": tlb.ProbeKind}, "must define loss and scores and targets"),
        (lambda: {"kind": type("Flat", (Length,), {"loss": lambda s, p, *_: p.sum()})}, "each of"),
        (lambda: {"kind": type("Bare", (Length,), {"parameters": lambda *_: {}})}, "projection"),
    ],
)
def test_mistakes_are_named(bert, treebanks, make, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.train_probes(bert, *treebanks[1:], **make())


def test_probes_read_an_ablated_model_only_when_told_to(folder_of, probes, treebanks, tmp_path):
    model = tlb.load_model(folder_of("bert"))
    before = probes.evaluate(model, treebanks[2]).scores["uuas"]
    model.blocks[-1].attn.o.original_component.weight.data.zero_()
    with pytest.raises(tlb.InputError, match=r"for_model"):
        probes.evaluate(model, treebanks[2])
    after = probes.for_model(model).evaluate(model, treebanks[2])
    below = after.scores["layer"] < zoo.LAYERS
    assert before[below].equals(after.scores["uuas"][below]) and not before.equals(
        after.scores["uuas"]
    )
    assert after.provenance["settings"]["trained_on"]["digest"] == probes.model.digest
    with pytest.raises(tlb.InputError, match="vocabulary"):
        probes.for_model(tlb.load_model(folder_of("gpt2")))

    probes.save(tmp_path / "probes")
    command = ["arcs", str(folder_of("bert", 1)), str(tmp_path / "probes"), "the cat"]
    assert [main(command), main([*command, "--other-weights"])] == [1, 0]


def test_a_fitted_pattern_serves_another_model_only_when_told_to(decoder, folder_of, counts):
    pattern, other = (
        tlb.fit_pattern(decoder, counts, [], steps=1),
        tlb.load_model(folder_of("gpt2", 1)),
    )
    with pytest.raises(tlb.InputError, match="weights differ"):
        tlb.next_words(other, [1], pattern=pattern)
    assert tlb.next_words(other, [1], pattern=pattern.for_model(other)).log_probs.isfinite().all()
