"""Kills, full disks, files that are cut short, and two runs on one folder."""

import itertools
import os
import resource
import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.probing import sweep
from transformer_lens_bigram.probing.states import cache_files
from transformer_lens_bigram.report.runs.kinds import BY_NAME, PROBING
from transformer_lens_bigram.storage.folder import RunKind
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.storage.locks import locked

pytestmark = pytest.mark.one_lens

KIND = RunKind(Format("a trial", 1), "trial.json", ("a", "b", "c"))
OLD, NEW = dict.fromkeys("ab", "old"), dict.fromkeys("abc", "new")


def fill(folder, texts):
    with KIND.claim(folder) as out:
        out.fill(
            {}, {}, {name: lambda path, t=text: path.write_text(t) for name, text in texts.items()}
        )


def held(folder):
    return {path.name: path.read_text() for path in folder.glob("[abc]")}


def finishes(action, steps):
    """Whether a child gets to the end before it is killed at its nth use of a file."""
    if (child := os.fork()) == 0:
        used = itertools.count()
        kinds = ("open", "os.", "shutil.")
        sys.addaudithook(
            lambda event, _: event.startswith(kinds) and next(used) == steps and os._exit(1)
        )
        try:
            action()
            os._exit(0)
        finally:
            os._exit(2)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 1)
    return status == 0


def test_a_kill_at_any_step_leaves_one_run_or_the_other(tmp_path):
    outcomes = []
    for steps in itertools.count():
        fill(folder := tmp_path / str(steps), OLD)
        finished = finishes(lambda folder=folder: fill(folder, NEW), steps)
        if (folder / KIND.record).exists():
            assert (
                held(folder) in (OLD, NEW)
                and held(folder).keys() == KIND.read(folder)["files"].keys()
            )
        with KIND.claim(folder) as out:  # the lock is free, and the next run tidies up
            assert held(folder).keys() == out.before["files"].keys()
        outcomes.append(held(folder))
        if finished:
            break
    assert outcomes == [OLD] * outcomes.count(OLD) + [NEW] * outcomes.count(NEW)
    assert min(map(outcomes.count, (OLD, NEW))) > 5


def test_files_of_the_users_own_are_never_replaced(tmp_path):
    fill(tmp_path, OLD)
    for name, cause in (("c", "not in any trial.json"), ("a", "was edited")):
        (tmp_path / name).write_text("mine")
        with pytest.raises(tlb.InputError, match=cause):
            fill(tmp_path, NEW)
        assert (tmp_path / name).read_text() == "mine"
        (tmp_path / name).unlink()
    with pytest.raises(tlb.InputError, match="b, which these results would not give again"):
        fill(tmp_path, {"a": "new"})


@pytest.fixture(scope="module")
def commands(folder_of, corpus, treebank_files):
    gpt2, dev = folder_of("gpt2"), treebank_files[1]
    sets = ["--train", dev, "--dev", dev, "--test", dev, "--layers=1", "--cache=cache"]
    lines = {
        "count": [gpt2, corpus, "--out=counts"],
        "table": [gpt2, "--out=table"],
        "next": [gpt2, "New", "the", "cat", "--out=next.txt"],
        "fit": [gpt2, corpus, "--hold-out=0", "--steps=1", "--out=pattern"],
        "evaluate": [gpt2, corpus, "--pattern=fl", "--save=results"],
        "heads": [gpt2, corpus, "--no-fit", "--save=results"],
        "probe": [folder_of("bert"), *sets, "--out=results"],
        "agreement": [folder_of("bert"), "-n=4", "--out=results"],
        "report": ["results"],
    }
    return {name: [name, *map(str, arguments)] for name, arguments in lines.items()}


@pytest.fixture(scope="module")
def saved(commands, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("saved"))
        assert [main(command) for command in commands.values()] == [0] * len(commands)
        yield folder


@contextmanager
def full_disk():
    """Writes fail part of the way through, as they do on one."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_full_disk_is_named_and_loses_nothing(commands, saved, capsys):
    before = snapshot(saved)
    for command in (*commands.values(), [*commands["probe"], "--seeds=1-2"]):
        with full_disk():
            status = main(command)
        assert status == 1 and "Cannot write" in capsys.readouterr().err.splitlines()[-1]
        assert snapshot(saved) == before


@contextmanager
def cut_short(path, share):
    whole = path.read_bytes()
    path.unlink()  # since it may be mapped
    path.write_bytes(whole[: int(share * (len(whole) - 2))])
    try:
        yield
    finally:
        path.unlink(missing_ok=True)
        path.write_bytes(whole)


@pytest.mark.parametrize("share", [0, 0.1, 0.6, 1])
def test_a_file_that_is_cut_short_is_named(saved, share):
    readers = {
        "counts": tlb.load_counts,
        "counts.tokens.parquet": lambda _: list(tlb.load_counts("counts").token_blocks()),
        "table": tlb.load_table,
        "pattern": tlb.load_pattern,
        "results/probes.safetensors": tlb.load_probes,
        "results/next-followers.csv": lambda _: tlb.write_report("results"),
        "results/probing.json": lambda _: tlb.write_report("results"),
    }
    for name, read in readers.items():
        with (
            cut_short(saved / name, share),
            pytest.raises(tlb.InputError, match=name.split("/")[-1]),
        ):
            read(name)


def test_a_damaged_cache_is_made_again_and_a_damaged_checkpoint_named(commands, saved, capsys):
    expected = (saved / "results/layers.csv").read_bytes()
    (states,), (checkpoint,) = saved.glob("cache/*/*.safetensors"), saved.glob("results/training/*")
    with cut_short(states, 0.6), cut_short(checkpoint, 0.6):
        assert main(commands["probe"]) == 1
        assert f"{checkpoint}" in (error := capsys.readouterr().err) and "Remove it" in error
        checkpoint.unlink()
        assert main(commands["probe"]) == 0
    assert (saved / "results/layers.csv").read_bytes() == expected


def test_a_second_run_on_a_folder_is_refused(commands, saved, capsys):
    for name, kind in (("probe", PROBING), ("evaluate", BY_NAME["next"])):
        with kind.claim(saved / "results"):
            assert main(commands[name]) == 1
            assert main(commands["agreement"]) == 0  # whose files are others
        assert "Another run is writing" in capsys.readouterr().err


def test_two_runs_on_one_cache_share_the_work(bert, treebanks, tmp_path, monkeypatch):
    sentences, extract, made = treebanks[0] * 2, cache_files.CacheFile.extract, []
    monkeypatch.setattr(cache_files, "_FILE_VALUES", 1)
    expected = tlb.word_states(bert, sentences, cache=tmp_path / "first")
    theirs, *ours = sorted(tmp_path.glob("first/*/*.safetensors"))
    (folder := tmp_path / "second" / theirs.parent.name).mkdir(parents=True)
    has_lock, rest_done = threading.Event(), threading.Event()

    def other_run():
        with locked(folder / theirs.name, wait=True):
            has_lock.set()
            rest_done.wait(60)
            (folder / theirs.name).write_bytes(theirs.read_bytes())

    def watched(part, *arguments):
        made.append(part.path.name)
        if len(made) == len(ours):
            rest_done.set()
        return extract(part, *arguments)

    monkeypatch.setattr(cache_files.CacheFile, "extract", watched)
    (other := threading.Thread(target=other_run)).start()
    has_lock.wait(60)
    found = tlb.word_states(bert, sentences, cache=tmp_path / "second")
    other.join()
    assert ours and sorted(made) == [path.name for path in ours]
    assert all(a.equal(b) for a, b in zip(found, expected, strict=True))


def test_a_folder_knows_its_model_and_corpus_by_what_they_hold(folder_of, corpus, counts, tmp_path):
    model = tlb.load_model(folder_of("gpt2"))
    tlb.save_results(
        tlb.evaluate_next_words(model, counts, patterns="fl", seed=np.int64(1)), tmp_path
    )
    before, command = snapshot(tmp_path), ["--pattern=mlp", "--save", str(tmp_path)]
    with pytest.raises(tlb.InputError, match="another corpus"):
        tlb.save_results(
            tlb.evaluate_next_words(
                model, replace(counts, matrix=2 * counts.matrix), patterns="fl"
            ),
            tmp_path,
        )
    next(model.blocks[1].parameters()).data[0] += 1e-6
    with pytest.raises(tlb.InputError, match="another model"):
        tlb.save_results(tlb.evaluate_next_words(model, counts, patterns="fl"), tmp_path)
    assert snapshot(tmp_path) == before
    assert main(["evaluate", f"{folder_of('gpt2')}/", str(corpus.parent), *command]) == 0


def test_a_stopped_control_leaves_the_earlier_one(commands, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = [*commands["probe"], "--random-control"]
    assert main(command) == 0
    before = snapshot(tmp_path)
    monkeypatch.setattr(sweep, "random_weights", Mock(side_effect=KeyboardInterrupt))
    assert main(command) == 130 and snapshot(tmp_path) == before
