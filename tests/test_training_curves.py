"""Curves over training, from folders and from a stand-in for the hub's revisions."""

import shutil

import pytest

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.model import loading
from transformer_lens_bigram.report.runs.training import checkpoints_by_step

pytestmark = pytest.mark.one_lens


@pytest.fixture
def run(folder_of, tmp_path):
    """As a trainer leaves it: one tokenizer, and steps that sort otherwise as text."""
    folder = shutil.copytree(folder_of("gpt2"), tmp_path / "run")
    for seed, step in enumerate((900, 1000)):
        only_weights = shutil.ignore_patterns("token*", "vocab*", "merges*", "special*")
        shutil.copytree(folder_of("gpt2", seed), folder / f"checkpoint-{step}", ignore=only_weights)
    return folder


def test_each_step_has_its_own_models_scores(
    run, folder_of, corpus, counts, treebank_files, treebanks, tmp_path
):
    data = ["--corpus", corpus, "--treebank", *treebank_files, "--tokens=200"]
    assert main(list(map(str, ["training", run, *data, "--save", tmp_path / "out"]))) == 0
    curves = tlb.load_results(tmp_path / "out")
    assert curves.table["step"].unique().tolist() == [900, 1000]
    last, model = (
        curves.table.set_index(["step", "measure", "of"])["value"][1000],
        tlb.load_model(folder_of("gpt2", 1)),
    )
    words = tlb.evaluate_next_words(model, counts, patterns="calibrated", top_n=10).summary
    text = tlb.evaluate_text(model, counts, patterns=[], n_tokens=200).summary
    scores = tlb.train_probes(model, *treebanks[:2]).evaluate(model, treebanks[2])
    assert last["average_precision", "calibrated"] == pytest.approx(words["average_precision"][0])
    assert last["kl"].tolist() == pytest.approx(text["kl"][:2].tolist())
    assert last["uuas", "probe"] == pytest.approx(scores.by_layer()["uuas"][scores.best_layer])
    assert len(curves.plot().axes) == 4


def test_revisions_are_asked_of_the_hub(folder_of, counts, monkeypatch):
    revisions, asked, load = (
        {"step10k": folder_of("gpt2", 1), "step0": folder_of("gpt2")},
        [],
        loading.load_model,
    )

    def from_the_hub(name, revision, **options):
        asked.append((name, revision))
        return load(revisions[revision], **options)

    monkeypatch.setattr(loading, "load_model", from_the_hub)
    monkeypatch.setattr("transformer_lens_bigram.model.sources.load_config", lambda *a, **k: None)
    table = tlb.track_training("lab/model", counts, revisions=iter(revisions), n_tokens=50).table
    assert asked == [("lab/model", "step0"), ("lab/model", "step10k")]
    losses = table[(table["measure"] == "loss") & (table["of"] == "model")]
    assert losses["step"].tolist() == [0, 10_000] and losses["value"].nunique() == 2


def test_steps_are_read_from_names_or_refused(run):
    names = [
        "stage1-step1000-tokens5B",
        "global_step_20",
        "300",
        "step_2_000",
        "step3k.hf",
        "step1M",
    ]
    assert list(checkpoints_by_step("lab/model", names)[1]) == [20, 300, 1000, 2000, 3000, 10**6]
    shutil.copytree(run / "checkpoint-900", run / "gpt2-final")
    assert list(checkpoints_by_step(run, None)[1]) == [900, 1000]
    for source, revisions, message in (
        ("lab/model", ["main"], "Cannot tell the step"),
        ("lab/model", ["step1.5k"], "Cannot tell the step"),
        ("lab/model", ["step1", "ckpt-1"], "the same step"),
        ("lab/model", None, "give --revisions"),
        (run, ["step1"], "has no revisions"),
    ):
        with pytest.raises(tlb.InputError, match=message):
            checkpoints_by_step(source, revisions)
