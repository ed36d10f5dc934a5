"""The command, as a user runs it."""

import io
import json
import subprocess
import sys

import pandas as pd
import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.report.tables import render


@pytest.fixture
def run(folder_of, capsys):
    def command(name, *arguments, model="gpt2"):
        status = main([name, str(folder_of(model)), *map(str, arguments)])
        return status, *capsys.readouterr()

    return command


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from transformer_lens_bigram.cli.main import build_parser;"
        "build_parser().format_help(); print({'torch', 'numpy', 'pandas'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_bare_word_means_the_word(run, oracle):
    rows = json.loads(run("next", "New", "=", "-k", 3, "--format", "json", "--pattern", "fl")[1])
    assert [row["query"] for row in rows] == [" New"] * 3 + ["="] * 3
    best = oracle.log_probs(torch.tensor([rows[0]["query_id"]]), "fl")[0].topk(3)
    assert [row["token_id"] for row in rows[:3]] == best.indices.tolist()
    assert [row["log_prob"] for row in rows[:3]] == pytest.approx(best.values.tolist(), abs=1e-4)
    assert '\n"New" ' in run("next", "New", "--exact")[1]
    assert '\n" New" ' in run("next", rows[0]["query_id"], "--ids")[1]
    assert '\n"世界" ' in run("next", "世界", model="japanese")[1]


def test_a_pattern_from_a_file(run, tmp_path):
    file = tmp_path / "mine.py"
    file.write_text("import torch\ndef off(model, ids):\n    return torch.zeros(1, 1, 1)\n")
    mine, mlp, usual = (
        pd.DataFrame(json.loads(run("next", "New", "--format", "json", *options)[1]))
        for options in (["--pattern", f"{file}:off"], ["--pattern", "mlp"], [])
    )
    assert mine["log_prob"].tolist() == mlp["log_prob"].tolist() != usual["log_prob"].tolist()
    assert {*mine["pattern"], *usual["pattern"]} == {f"{file}:off", "calibrated"}


def test_csv_holds_no_formula_and_no_missing_value(run, tmp_path):
    path = tmp_path / "words.csv"
    assert run("next", "=", "-k", zoo.TOKENS, "--out", path)[:2] == (0, "")
    tokens = pd.read_csv(path)["token"]
    assert tokens.str.startswith('"').all()
    assert tokens.nunique() == zoo.TOKENS
    assert {"=", "+", "@", "null", "NA", "\n", "<0xE3>"} < set(tokens.map(json.loads))


@pytest.mark.parametrize("form", ["table", "csv", "json"])
def test_text_cannot_steer_the_terminal(form):
    hostile = ["\x1b[31m", "\x9b", "\u202e", "a\nb", "\U000e0001", "[bold]", "猫"]
    text = render(pd.DataFrame({"token": hostile, "log_prob": -1.0}), form)
    assert text.replace("\n", "").isprintable()
    assert "[bold]" in text
    if form == "json":
        assert [row["token"] for row in json.loads(text)] == hostile
    if form == "csv":
        assert pd.read_csv(io.StringIO(text))["token"].map(json.loads).tolist() == hostile


def test_table(run, tmp_path):
    status, out, progress = run(
        "table", "--out", tmp_path / "t.parquet", "-k", 4, "--device", "cpu"
    )
    assert (status, out) == (0, "")
    assert "300/300" in progress
    assert len(tlb.load_table(tmp_path / "t.parquet")) == 4 * zoo.TOKENS


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["NewYork"], '" New", "York"'),
        (["New", "--ids"], "whole numbers"),
        (["New", "--pattern", "flq"], "Unknown pattern"),
        (["New", "--depth", 5], "from 1 to 3"),
        (["New", "--device", "cuda:99"], "Try cpu"),
        (["New", "--out", "absent/words.csv"], "create the folder"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, message):
    status, out, error = run("next", *arguments)
    assert (status, out) == (1, "")
    assert error.splitlines()[-1].startswith("tl-bigram: ")
    assert message in error.splitlines()[-1]


def test_words_from_standard_input(run, monkeypatch):
    def piped(data, *options):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(data))))
        return run("next", *options)

    typed = "\ufeffNew \r\n\r\nhigh".encode()
    assert piped(typed, "--format=csv")[1] == run("next", "--format=csv", "New", "high")[1]
    status, out, err = piped(b"New\nkiwi\nhigh\n")
    assert (
        status == 1 and '" New"' in out and '" high"' in out and '" kiwi" is not one token' in err
    )
    assert "not UTF-8" in piped("猫".encode("cp932"))[2]


def test_a_saved_table_answers_without_torch(run, tmp_path):
    path = tmp_path / "table.parquet"
    assert run("table", "--out", path, "-k", 12)[0] == 0
    script = "import sys; from transformer_lens_bigram.cli.main import main; main(sys.argv[1:]); "
    script += "assert 'torch' not in sys.modules"
    words = ["high", "=", "high", "--format", "json"]
    found = subprocess.check_output([sys.executable, "-c", script, "next", path, *words])
    tables = (pd.DataFrame(json.loads(text)) for text in (found, run("next", *words)[1]))
    pd.testing.assert_frame_equal(*tables, atol=1e-4)
    for refused in (["kiwi"], ["high", "-k", "13"], ["high", "--pattern=fl"], ["--ids", "9999"]):
        assert main(["next", str(path), *refused]) == 1
