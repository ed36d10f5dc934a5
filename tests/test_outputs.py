"""Nothing that a command writes harms what the user has, and records say how they were made."""

import argparse
import json
import shutil
from functools import wraps
from pathlib import Path

import pytest

import transformer_lens_bigram as tlb
from transformer_lens_bigram.bigram.evaluation import sweep
from transformer_lens_bigram.cli import paths
from transformer_lens_bigram.cli.main import build_parser, main

pytestmark = pytest.mark.one_lens

SETS = "--train tb/dev.conllu --dev tb/dev.conllu --test tb/dev.conllu"


@pytest.fixture
def here(folder_of, corpus, counts, probes, treebank_files, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("m", "models/a", "models/b"):
        shutil.copytree(folder_of("gpt2"), name)
    for folder in ("corpus", "tb", "far", "bert"):
        Path(folder).mkdir()
    shutil.copy(corpus, "corpus/a.txt")
    shutil.copy(treebank_files[1], "tb")
    for name in ("far/b.txt", "words.txt", "mine.py", "bert/items.csv"):
        Path(name).write_text("the\ncat")
    Path("corpus/linked").symlink_to("../far")
    Path("alias.txt").symlink_to("corpus/a.txt")
    counts.save("a.counts")
    probes.save("bert")
    return tmp_path


def snapshot(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize(
    "line",
    [
        "evaluate m corpus/ --out corpus/a.txt",
        "evaluate m corpus --out corpus/new.txt",
        "evaluate m corpus --out alias.txt",
        "evaluate m corpus --out far/new.txt",
        "evaluate m corpus --save corpus/results",
        "evaluate m corpus/* --save corpus/new/results",
        "evaluate m corpus/**/*.txt --out far/new.txt",
        "evaluate m corpus --lexicon words.txt --out words.txt",
        "evaluate gpt2 corpus --also m --save m",
        "evaluate m corpus --save far2 --pattern mine.py:f --out mine.py",
        "evaluate m a.counts --save bert --out bert/next.csv",
        "table m --out m/model.safetensors",
        "table m --out m/table.parquet",
        "next m New --out m/config.json",
        "count m corpus/* --out corpus/all.counts",
        "count m a.counts words.txt --out a.counts",
        "count m corpus --segment mine.py:f --out mine.py",
        "fit m a.counts --out a.counts",
        "heads m corpus --plot corpus/heads.png",
        "context m New York --corpus words.txt --out words.txt",
        "compare gpt2 m --out m/vocab.json",
        "compare m --corpus a.counts --corpus words.txt --out words.txt",
        "parse en_core_web_sm corpus --out corpus/treebank",
        f"probe m {SETS} --out m",
        f"probe m {SETS} --out new --cache m/states",
        "arcs m bert tb --treebank --out tb/dev.conllu",
        "arcs m bert text --out bert/layers.csv",
        "agreement m far --out far",
        "agreement m bert/items.csv --out bert --overwrite",
        "evaluate models/a corpus --also models/b --save models",
        f"probe models/a --also models/b {SETS} --out models",
    ],
)
def test_no_output_replaces_or_joins_an_input(here, capsys, line):
    before = snapshot(here)
    assert main(line.split()) == 1
    assert "among the input" in capsys.readouterr().err
    assert snapshot(here) == before


@pytest.mark.parametrize("out", ["corpus/a.counts", "corpus.txt"])
def test_an_output_that_no_input_would_find_is_written(here, out):
    assert main(["count", "m", "corpus/*.txt", "--out", out]) == 0
    assert tlb.load_counts(out).lines == 400


def test_every_option_for_a_path_says_whether_it_is_read_or_written():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        for action in parser._actions:
            if action.metavar in ("FILE", "DIR", "MODEL") and action.dest != "folders":
                kind = type(action.type("x.png" if action.dest == "plot" else "x.txt"))
                assert kind.__module__ == paths.__name__, (name, action.dest)


def test_in_python_a_save_replaces_only_a_file_of_its_own_kind(here, decoder, counts, probes):
    pattern, before = tlb.fit_pattern(decoder, counts, [], steps=1), snapshot(here)
    for save in (counts.save, probes.save, pattern.save, lambda p: tlb.save_table(decoder, p)):
        for path in ("m/model.safetensors", "corpus/a.txt"):
            with pytest.raises(tlb.InputError, match="exists, and does not hold"):
                save(path)
    with pytest.raises(tlb.InputError, match="among the input"):
        tlb.save_table("m", "m/table.parquet")
    assert snapshot(here) == before


def test_other_hooks_or_lexicons_replace_results_only_on_request(folder_of, counts, tmp_path):
    model = tlb.load_model(folder_of("gpt2"))

    def evaluated(heads=(), words=None):
        lexicon = words and tlb.Lexicon.of(words)
        with model.hooks(tlb.zero_heads(model, heads)):
            return tlb.evaluate_next_words(model, counts, patterns="fl", lexicon=lexicon)

    results = [
        evaluated(),
        evaluated(words=["the", "cat"]),
        evaluated(words=["the", "high"]),
        evaluated([(0, 1)]),
        evaluated([(0, 2)]),
    ]
    tlb.save_results(results[0], tmp_path)
    tlb.save_results(evaluated(), tmp_path)
    for result in results[1:]:
        before = snapshot(tmp_path)
        with pytest.raises(tlb.InputError, match=r"another (lexicon|set of hooks).*--overwrite"):
            tlb.save_results(result, tmp_path)
        assert snapshot(tmp_path) == before
        tlb.save_results(result, tmp_path, overwrite=True)
    assert "blocks.0.attn" in str(json.loads((tmp_path / "next.json").read_text())["hooks"])
    assert "Hooks: blocks.0" in tlb.write_report(tmp_path).read_text("utf-8")


def test_every_other_record_names_the_hooks(folder_of, counts, treebanks, tmp_path):
    model = tlb.load_model(folder_of("gpt2"))
    model.add_hook("blocks.1.hook_resid_post", lambda x, hook: x * 2)
    probes = tlb.train_probes(model, *treebanks[1:], layers=1)
    tlb.save_table(model, tmp_path / "table", k=1)
    records = [
        probes.settings,
        probes.evaluate(model, treebanks[2]).provenance,
        probes.layouts(model, treebanks[2][:1]).provenance,
        tlb.evaluate_agreement(model, [("the cat", "the high")]).provenance,
        tlb.fit_pattern(model, counts, [], steps=1).settings,
        tlb.load_table(tmp_path / "table").attrs["settings"],
    ]
    assert [[name[:9] for name in record["hooks"]] for record in records] == [["blocks.1."]] * 6


def test_overwrite_at_the_command_line(here, capsys):
    command = ["evaluate", "m", "a.counts", "--pattern=fl", "--save=results"]
    other = [*command, "--lexicon=words.txt"]
    assert [main(command), main(other), main([*other, "--overwrite"])] == [0, 1, 0]
    assert json.loads(Path("results/next.json").read_text())["settings"]["lexicon"] == "words.txt"


def test_what_has_finished_is_saved(here, monkeypatch):
    command = ["evaluate", "m", "a.counts", "--min-candidates=1", "--pattern=direct"]
    assert main([*command, "--save=results"]) == 0
    assert {path.stem for path in here.glob("results/*.json")} == {"next", "phrases"}

    @wraps(tlb.evaluate_context_words)
    def interrupted(*given, **options):
        raise KeyboardInterrupt

    monkeypatch.setitem(sweep.TASKS, "context", interrupted)
    assert main([*command, "--save=stopped"]) == 130
    assert Path("stopped/next.csv").read_bytes() == Path("results/next.csv").read_bytes()


def test_without_a_cache_nothing_is_written_at_home(bert, treebanks, tmp_path, monkeypatch):
    monkeypatch.setenv("TL_BIGRAM_CACHE", str(tmp_path / "cache"))
    probes = tlb.train_probes(bert, *treebanks[:2], layers=1, cache=False)
    probes.parse(bert, treebanks[0])
    tlb.score_sentences(bert, treebanks[2])
    assert not list(tmp_path.iterdir())


def test_a_fitted_file_is_never_taken_for_a_built_in_pattern(here, decoder, counts, capsys):
    assert main(["fit", "m", "a.counts", "--out", "mlp"]) == 1
    assert "--out mlp.pattern" in capsys.readouterr().err
    tlb.fit_pattern(decoder, counts, [], steps=1).save("mlp")
    assert [main(["next", "m", "New", "--pattern", name]) for name in ("mlp", "./mlp")] == [1, 0]
    assert "Write ./mlp" in capsys.readouterr().err


def test_test_sentences_that_were_trained_on_are_counted(bert, probes, treebanks, tmp_path):
    train, dev, test = treebanks
    probes.save(tmp_path / "probes")
    known = [{sentence.text.lower() for sentence in part} for part in (train, dev)]
    sentences = train[:7] + dev[:5] + test
    expected = [sum(s.text.lower() in texts for s in sentences) for texts in known]
    result = tlb.load_probes(tmp_path / "probes").evaluate(bert, sentences)
    assert list(result.overlap.values()) == expected and min(expected) >= 5
    tlb.save_results(result, tmp_path)
    note = f"{expected[1]} of the 52 test sentences are dev sentences too"
    for text in (repr(result), (tmp_path / "probing.json").read_text()):
        assert note in text
    assert note in tlb.write_report(tmp_path).read_text("utf-8")
