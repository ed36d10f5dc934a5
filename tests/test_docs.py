"""Every example runs: the first two on the real gpt2, and the rest on small stand-ins."""

import importlib
import inspect
import os
import re
import shlex
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.metadata import metadata
from pathlib import Path

import pytest

import transformer_lens_bigram as tlb
from tests import stand_ins
from transformer_lens_bigram.cli.main import main

ROOT = Path(__file__).parent.parent
PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
NEEDS = {"cluster": "dask_jobqueue", "parsing": "en_core_web_sm", "probing-study": "en_core_web_sm"}
# The experiments are cut down to the stand-ins' size.
SMALLER = {
    "experiments": ["--min-candidates=1"],
    "experiments.train_small": ["--steps=1", "--vocabulary=40", "--width=16"],
    "experiments.probing": ["--seeds=1", "--pairs=8", "--models=gpt2"],
}
# Starts the first job, and leaves the others in the queue. Its caller removes the script at once.
SBATCH = """#!/bin/sh
mkdir started 2>/dev/null && cp "$1" job.sh &&
  (setsid bash job.sh >worker.log 2>&1 & echo $! >started/pid)
echo "Submitted batch job $$"
"""


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.mark.pretrained
def test_the_readme(capsys):
    exec(blocks("README.md", "python")[0], {})
    assert capsys.readouterr().out == blocks("README.md", "text")[0]


@pytest.mark.pretrained
def test_the_pattern_guide():
    names = {}
    exec("\n".join(blocks("docs/patterns.md", "python")), names)
    assert names["words"].pattern == "first_three_heads"
    assert names["gates"].equal(names["scores"] >= 0.9)


@pytest.fixture(scope="module")
def template(tmp_path_factory, folder_of):
    return stand_ins.build(tmp_path_factory.mktemp("names"), folder_of("bert"))


@pytest.fixture
def here(template, tmp_path, monkeypatch):
    monkeypatch.chdir(folder := stand_ins.copy(template, tmp_path / "here"))
    monkeypatch.setenv("TL_BIGRAM_CACHE", str(folder / "cache"))
    monkeypatch.setenv("PATH", f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setitem(inspect.unwrap(tlb.fit_pattern).__kwdefaults__, "steps", 2)
    monkeypatch.setitem(inspect.unwrap(tlb.sample_counts).__kwdefaults__, "tokens", 96)
    monkeypatch.setattr(inspect.unwrap(tlb.agreement_pairs), "__defaults__", (12,))
    return folder


def stop(group):
    with suppress(ProcessLookupError):
        os.killpg(group, signal.SIGKILL)


def run_command(words, stack):
    match words:
        case ["tl-bigram", *arguments]:
            assert main(arguments) == 0, words
        case ["python", "-m", module, *arguments] if module in SMALLER:
            program = importlib.import_module(module + ".__main__" * ("train" not in module))
            program.main([*arguments, *SMALLER[module]])
        case ["dask", *_, "&"]:
            process = stack.enter_context(subprocess.Popen(words[:-1], start_new_session=True))
            stack.callback(stop, process.pid)
            while not Path("dask.json").exists():
                assert process.poll() is None
                time.sleep(0.1)
        case ["make", target]:
            plan = subprocess.check_output(["make", "-n", "-C", ROOT, target], text=True)
            for line in re.findall("tl-bigram .*", plan):
                run_command(line.split(), stack)
        # These need the network, or take minutes, so only their names are checked.
        case ["pip", "install", source, *_]:
            extras = metadata("transformer_lens_bigram").get_all("Provides-Extra")
            assert {*re.findall(r"\w+", source)} <= {*extras}
        case ["python", script, *_] if script.startswith("benchmarks/"):
            assert (ROOT / script).is_file()
        case _:
            pytest.fail(f"No test runs {words}")


def prepare(page, here, stack):
    if page in ("agreement", "report"):
        sets = [f"--{split}={split}.conllu" for split in ("train", "dev", "test")]
        assert main(["probe", "google-bert/bert-base-cased", *sets, "--out=bert"]) == 0
    if page == "cluster":
        import dask

        for name, script in {"sbatch": SBATCH, "scancel": "#!/bin/sh"}.items():
            (here / name).write_text(script)
            (here / name).chmod(0o755)
        loopback = {"interface": "lo", "scheduler-options": {"dashboard_address": "127.0.0.1:0"}}
        importlib.import_module("dask_jobqueue")
        stack.enter_context(
            dask.config.set({f"jobqueue.slurm.{k}": v for k, v in loopback.items()})
        )
        stack.callback(lambda: [stop(int(pid.read_text())) for pid in here.glob("started/pid")])


@pytest.mark.one_lens
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")])
def test_the_examples(page, here):
    pytest.importorskip(NEEDS.get(name := Path(page).stem, "os"))
    with ExitStack() as stack:
        prepare(name, here, stack)
        for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                run_command(words, stack)
        if page != "README.md":
            exec("\n".join(blocks(page, "python")), {"tlb": tlb})


@pytest.mark.one_lens
def test_no_example_or_link_is_left_out():
    assert [p for p in PAGES if blocks(p, "python") and not blocks(p, "sh")] == ["docs/patterns.md"]
    for page in PAGES:
        text = (ROOT / page).read_text("utf-8")
        assert {*re.findall(r"^```(\w+)", text, re.MULTILINE)} <= {"sh", "python", "text"}
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.exists(), (page, file)
            headings = (
                re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            )
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
            assert not anchor or anchor in slugs, (page, anchor)


@pytest.mark.one_lens
@pytest.mark.parametrize("name", sorted(path.name for path in ROOT.glob("notebooks/*.ipynb")))
def test_the_notebooks(name, here):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "notebooks" / name, 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(here)}}).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) >= 2
    assert sum("<table" in data.get("text/html", "") for data in shown) >= 2
    assert len(list(here.glob("*-results/report.html"))) == 1
