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
PAGES = [
    "README.md",
    "CONTRIBUTING.md",
    *(page.relative_to(ROOT).as_posix() for page in sorted(ROOT.glob("docs/**/*.md"))),
]
NOTEBOOKS = sorted(path.name for path in ROOT.glob("notebooks/*.ipynb"))
NOT_RUN = {"CONTRIBUTING.md", "docs/architecture.md", "docs/reference/api.md"}
PATTERN_GUIDE = "docs/guides/patterns.md"
CLUSTER_GUIDE = "docs/guides/clusters.md"
NEEDS = {
    CLUSTER_GUIDE: "dask_jobqueue",
    "docs/guides/parsing.md": "en_core_web_sm",
    "docs/results/probing-study.md": "en_core_web_sm",
}
NEED_PROBES = {f"docs/guides/{page}.md" for page in ("agreement", "questions", "reports")}
# The experiments are cut down to the stand-ins' size.
SMALLER = {
    "experiments": ["--min-candidates=1"],
    "experiments.train_small": ["--steps=1", "--vocabulary=40", "--width=16", "--checkpoints", "1"],
    "experiments.probing.estimators": ["--trials=1"],
    "experiments.probing.differences": [
        "--seeds=1",
        "--paper-seeds=1",
        "--pairs=8",
        "--models=gpt2",
    ],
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


def runs_on_stand_ins(page):
    has_examples = blocks(page, "sh") or blocks(page, "python")
    return has_examples and page not in NOT_RUN and page != PATTERN_GUIDE


@pytest.mark.pretrained
def test_the_readme(capsys):
    exec(blocks("README.md", "python")[0], {})
    assert capsys.readouterr().out == blocks("README.md", "text")[0]


@pytest.mark.pretrained
def test_the_pattern_guide():
    names = {}
    exec("\n".join(blocks(PATTERN_GUIDE, "python")), names)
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
    for name, value in {"WORDS": 4, "CONTEXTS": 4, "LENGTH": 3}.items():
        monkeypatch.setattr(f"experiments.beyond.model_agreement.{name}", value)
    monkeypatch.setattr("experiments.beyond.explanations.BIGRAMS", 1)
    monkeypatch.setattr("experiments.beyond.explanations.LEAST_SHARE", 0)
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
            is_package = hasattr(importlib.import_module(module), "__path__")
            program = importlib.import_module(f"{module}.__main__" if is_package else module)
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
    if page in NEED_PROBES:
        sets = [f"--{split}={split}.conllu" for split in ("train", "dev", "test")]
        assert main(["probe", "google-bert/bert-base-cased", *sets, "--out=bert"]) == 0
    if page == CLUSTER_GUIDE:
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
@pytest.mark.parametrize("page", [page for page in PAGES if runs_on_stand_ins(page)])
def test_the_examples(page, here):
    pytest.importorskip(NEEDS.get(page, "os"))
    with ExitStack() as stack:
        prepare(page, here, stack)
        for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
            if words := shlex.split(line, comments=True):
                run_command(words, stack)
        if page != "README.md":
            exec("\n".join(blocks(page, "python")), {"tlb": tlb})


@pytest.mark.one_lens
def test_no_example_is_left_out():
    assert not blocks(PATTERN_GUIDE, "sh")
    for page in {*PAGES} - NOT_RUN:
        languages = re.findall(r"^```(\w+)", (ROOT / page).read_text("utf-8"), re.MULTILINE)
        assert {*languages} <= {"sh", "python", "text"}, page


@pytest.mark.one_lens
def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page for page in PAGES if f"]({page})" not in readme] == ["README.md"]


@pytest.mark.one_lens
def test_every_link_leads_somewhere():
    for page in [*PAGES, *(f"notebooks/{name}" for name in NOTEBOOKS)]:
        text = (ROOT / page).read_text("utf-8")
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (ROOT / page).parent / file if file else ROOT / page
            assert target.exists(), (page, file)
            headings = (
                re.findall("^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
            )
            slugs = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings]
            assert not anchor or anchor in slugs, (page, anchor)


@pytest.mark.one_lens
@pytest.mark.parametrize("name", NOTEBOOKS)
def test_the_notebooks(name, here):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    notebook = nbformat.read(ROOT / "notebooks" / name, 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": str(here)}}).execute()
    shown = [out.get("data", {}) for cell in notebook.cells for out in cell.get("outputs", ())]
    assert sum("image/png" in data for data in shown) >= 2
    assert sum("<table" in data.get("text/html", "") for data in shown) >= 2
    assert len(list(here.glob("*-results/report.html"))) == 1
