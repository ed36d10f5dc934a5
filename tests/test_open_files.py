"""Workflows under Windows's rule: a file that is open or mapped cannot be replaced or removed.

Results are kept alive throughout, as they are in a notebook.
"""

import errno
import gc
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

import transformer_lens_bigram as tlb
from transformer_lens_bigram.probing.states.cache_files import CacheFile

pytestmark = [
    pytest.mark.one_lens,
    pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's /proc"),
]


def held_files():
    lines = Path("/proc/self/maps").read_text().splitlines()
    held = {line.split(maxsplit=5)[-1] for line in lines}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # the listing's own, which is closed by now
            if link.is_file():
                held.add(str(link.readlink()))
    return held


@pytest.fixture(autouse=True)
def as_on_windows(monkeypatch):
    def guarded(change):
        def guard(*paths, **options):
            folder = options.get("dir_fd")
            start = Path() if folder is None else Path(f"/proc/self/fd/{folder}")
            for path in (str((start / path).resolve()) for path in paths):
                # filelock has code of its own for each system.
                if not path.endswith(".lock") and any(
                    f"{file}/".startswith(f"{path}/") for file in held_files()
                ):
                    raise PermissionError(errno.EACCES, "The file is in use", path)
            return change(*paths, **options)

        return guard

    for name in ("replace", "rename", "unlink", "remove"):
        monkeypatch.setattr(os, name, guarded(getattr(os, name)))


@pytest.fixture
def few(treebanks):
    return treebanks[0][:8]


def cached(folder):
    return list(folder.rglob("*.safetensors"))


def test_layers_are_added_to_states_in_use(bert, few, tmp_path, monkeypatch):
    kept = [tlb.word_states(bert, few, cache=tmp_path, layers=layer) for layer in (0, 1, 2)]
    assert len(cached(tmp_path)) == 3
    with monkeypatch.context() as patch:
        patch.delattr(CacheFile, "extract")
        together = tlb.word_states(bert, few, cache=tmp_path, layers=[0, 1, 2])
    assert all(states[0][0].equal(together[0][layer]) for layer, states in enumerate(kept))
    del kept, together
    tlb.word_states(bert, few, cache=tmp_path, layers=3)
    assert len(cached(tmp_path)) == 1


def test_stale_states_in_use_are_made_again(model, few, tmp_path):
    before, block = tlb.word_states(model, few, cache=tmp_path), model.blocks[1].mlp
    first, forward = before[0], block.forward
    vars(block)["forward"] = lambda stream: forward(stream) * (stream.shape[1] < 12)
    after = tlb.word_states(model, few, cache=tmp_path)
    assert before[0].equal(first) and not after[0].equal(first)


def test_clearing_leaves_only_the_states_in_use(bert, few, tmp_path, caplog):
    kept = [tlb.word_states(bert, few, cache=tmp_path, layers=layer) for layer in (0, 1)]
    with bert.hooks([("blocks.0.hook_resid_pre", lambda stream, hook: stream)]):
        kept.append(tlb.word_states(bert, few, cache=tmp_path))
    tlb.word_states(bert, few[:1], cache=tmp_path)
    assert tlb.clear_cache(tmp_path) > 0 and len(cached(tmp_path)) == 3
    assert "they are in use" in caplog.text
    del kept
    assert tlb.clear_cache(tmp_path) > 0 and not cached(tmp_path)


def test_temporary_files_go_with_their_results(bert, decoder, few, corpus, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    kept = [
        tlb.word_states(bert, few, cache=False).subset([0]),
        tlb.train_probes(bert, few, few, layers=1, cache=False).evaluate(bert, few, cache=False),
        tlb.count_bigrams(decoder, corpus),
    ]
    assert cached(tmp_path)
    del kept
    gc.collect()
    assert not list(tmp_path.glob("tl-bigram-*"))


def test_what_was_loaded_is_saved_over_its_own_file(decoder, counts, probes, tmp_path):
    pattern = tlb.fit_pattern(decoder, counts, [], steps=1)
    for result, load in (
        (counts, tlb.load_counts),
        (probes, tlb.load_probes),
        (pattern, tlb.load_pattern),
    ):
        result.save(path := tmp_path / load.__name__)
        load(path).save(path)
    tlb.save_table(decoder, path := tmp_path / "table", k=1)
    table = tlb.load_table(path)
    tlb.save_table(decoder, path, k=2)
    assert len(tlb.load_table(path)) == 2 * len(table)


def test_a_run_is_repeated_in_its_folder(bert, few, tmp_path):
    kept = []
    for _ in range(2):
        run = tlb.run_probing(bert, few, few, few, tmp_path, layers=1)
        kept += run, tlb.load_probes(tmp_path), tlb.write_report(tmp_path)
    assert not [file for file in held_files() if file.startswith(str(tmp_path))]


def test_a_file_that_another_program_has_open_is_named(bert, probes, few, tmp_path):
    tlb.save_results(result := probes.evaluate(bert, few), tmp_path)
    table = tmp_path / "layers.csv"
    for save in (
        lambda: tlb.save_csv(result.scores, table),
        lambda: tlb.save_results(result, tmp_path),
    ):
        with table.open(), pytest.raises(tlb.InputError, match=r"layers\.csv: it is open"):
            save()
    tlb.save_results(result, tmp_path)
    assert tlb.write_report(tmp_path).exists()
