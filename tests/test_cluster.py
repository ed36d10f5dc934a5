"""On a real cluster each job gives what it gives here, whether or not a worker is killed midway."""

import json
import os
import platform
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from transformer_lens_bigram.bigram import table
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.corpus import count_job
from transformer_lens_bigram.corpus.reading import text
from transformer_lens_bigram.jobs.running import each
from transformer_lens_bigram.treebank.parsing import job

dask, distributed = pytest.importorskip("dask"), pytest.importorskip("distributed")
pytestmark = pytest.mark.one_lens


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    from tests.dask_cluster import Cluster

    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    cluster.close()


@pytest.fixture
def cluster(running):
    return running.refill()


@pytest.fixture(params=["whole", "killed"])
def shaky(request, running):
    killed = request.param == "killed"
    yield running.refill(die_after=3 * killed)
    assert running.deaths == killed
    assert len({*running.log("units")}) == 2


@pytest.mark.parametrize("files", [1, 20])
def test_counting(files, shaky, folder_of, counts, decoder, tmp_path, monkeypatch):
    for number, lines in enumerate(np.array_split(corpus_oracle.sample_lines(), files)):
        (tmp_path / f"{number:02}.txt").write_text("\n".join(lines))
    monkeypatch.setattr(count_job, "_BYTES_A_UNIT", 1500)
    monkeypatch.setattr(text, "_BLOCK_CHARACTERS", 900)
    found = tlb.count_bigrams(folder_of("gpt2"), tmp_path, cluster=shaky.client)
    found.save(tmp_path / "counts")
    assert len(found.sources) == files and (len(found.token_files) > 5) == (files > 1)
    found = tlb.load_counts(tmp_path / "counts")
    encoded = corpus_oracle.encode(decoder.tokenizer, corpus_oracle.sample_lines())
    assert corpus_oracle.as_counter(found) == corpus_oracle.pair_counts(encoded)
    assert np.array_equal(*(np.concatenate([*own.token_blocks()]) for own in (found, counts)))
    assert (found.lines, found.tokens) == (counts.lines, counts.tokens)


def test_counting_japanese_with_a_segmenter(cluster, folder_of, tmp_path):
    (tmp_path / "text.txt").write_text("猫が本を見る。\n新しいCPUを買う。", "utf-8")
    found, expected = (
        tlb.count_bigrams(folder_of("japanese"), tmp_path, segment="fugashi", cluster=where)
        for where in (cluster.address, None)
    )
    assert corpus_oracle.as_counter(found) == corpus_oracle.as_counter(expected) != Counter()


def test_parsing(shaky, tmp_path, monkeypatch):
    pytest.importorskip("en_core_web_sm")
    monkeypatch.setattr(job, "_BATCH", 5)
    lines = [f"The farmer sold {n} boats{' ,' * (n % 7 == 0)}." for n in range(2, 60)]
    (tmp_path / "text.txt").write_text("\n".join(lines))
    command = ["parse", "en_core_web_sm", str(tmp_path / "text.txt"), "--out"]
    assert main([*command, str(tmp_path / "there"), "--cluster", shaky.address]) == 0
    assert main([*command, str(tmp_path / "here")]) == 0
    for name in ("parse.json", "train.conllu", "dev.conllu", "test.conllu"):
        assert (tmp_path / "there" / name).read_bytes() == (tmp_path / "here" / name).read_bytes()


def test_the_table(shaky, folder_of, decoder, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_TOKENS_A_UNIT", 30)
    monkeypatch.chdir(tmp_path)  # where the workers are not
    (tmp_path / "mine.py").write_text("def odd(model, ids):\n    return ids[:, None, None] % 2")
    command = ["table", str(folder_of("gpt2")), "--pattern", "mine.py:odd", "-k", "5"]
    assert (
        main([*command, "--out", "there", "--cluster", str(shaky.folder / "scheduler.json")]) == 0
    )
    assert main([*command, "--out", "here"]) == 0
    found, expected = (tlb.load_table(name, decoder) for name in ("there", "here"))
    pd.testing.assert_frame_equal(found, expected, atol=1e-5)
    assert len(found) == 5 * zoo.TOKENS


def test_an_evaluation_sweep(shaky, folder_of, corpus, counts, caplog):
    models = {"a": folder_of("gpt2"), "b": tlb.ModelSource(folder_of("neox"), dtype="float64")}
    options = {"tasks": ["next", "context"], "min_candidates": 2, "top_n": 3, "patterns": "mlp"}
    corpora = {"text": corpus, "twice": counts + counts}
    found = tlb.sweep_evaluations(models, corpora, cluster=shaky.client, **options)
    assert caplog.text.count("No lexicon was given") == 1
    expected = tlb.sweep_evaluations(models, corpora, **options)
    assert list(found) == [("a", "text"), ("a", "twice"), ("b", "text"), ("b", "twice")]
    for task in options["tasks"]:
        pd.testing.assert_frame_equal(
            found.to_dataframe(task), expected.to_dataframe(task), atol=1e-5
        )
    alone = tlb.evaluate_next_words(tlb.load_model(models["a"]), counts, top_n=3, patterns="mlp")
    pd.testing.assert_frame_equal(found["a", "text"]["next"].per_query, alone.per_query, atol=1e-5)


@pytest.fixture(scope="module")
def probing(folder_of, treebank_files):
    dev = str(treebank_files[1])
    sets = ["--train", dev, "--dev", dev, "--test", str(treebank_files[2]), "--seeds", "1-3"]
    return [
        "probe",
        str(folder_of("bert")),
        "--also",
        str(folder_of("gpt2")),
        *sets,
        "--layers=1,2",
    ]


@pytest.fixture(scope="module")
def probed_here(probing, tmp_path_factory):
    threads, folder = torch.get_num_threads(), tmp_path_factory.mktemp("here")
    torch.set_num_threads(1)  # as on the workers, so that the rounding is the same
    try:
        assert main([*probing, "--out", str(folder)]) == 0
    finally:
        torch.set_num_threads(threads)
    return folder


def test_a_probe_sweep(shaky, probing, probed_here, tmp_path):
    there = ["--out", str(tmp_path / "run"), "--cache", str(tmp_path), "--cluster", shaky.address]
    assert main([*probing, *there]) == 0
    assert len(list(probed_here.iterdir())) == 2
    for here in probed_here.iterdir():
        folder = tmp_path / "run" / here.name
        assert json.loads((folder / "probing.json").read_text())["seeds"] == [1, 2, 3]
        assert (folder / "probes.safetensors").read_bytes() == (
            here / "probes.safetensors"
        ).read_bytes()
        for file in here.glob("*.csv"):
            pd.testing.assert_frame_equal(
                tlb.load_csv(folder / file.name), tlb.load_csv(file), atol=1e-4
            )
    assert max(Counter(shaky.log("loads")).values()) <= 1 + shaky.deaths


def test_a_worker_loads_a_model_once_and_again_if_its_folder_changes(running, folder_of, tmp_path):
    def first_row():
        tlb.save_table(tmp_path / "model", tmp_path / "table", k=1, cluster=running.client)
        return tlb.load_table(tmp_path / "table", tlb.load_model(tmp_path / "model"))["log_prob"][0]

    running.refill()
    shutil.copytree(folder_of("gpt2"), tmp_path / "model")
    before = [first_row() for _ in range(3)]
    assert max(Counter(running.log("loads")).values()) == 1
    shutil.rmtree(tmp_path / "model")
    shutil.copytree(folder_of("gpt2", 1), tmp_path / "model")
    assert first_row() != before[0]


def test_a_loaded_model_reaches_the_workers_only_as_it_is(cluster, folder_of, counts, tmp_path):
    model, path = tlb.load_model(folder_of("gpt2")), tmp_path / "table"
    pattern = tlb.fit_pattern(model, counts, [], steps=2)
    expected = tlb.next_words(model, range(zoo.TOKENS), pattern=pattern, k=2, whole="tokens")
    expected = expected.to_dataframe().drop(columns="pattern")
    tlb.save_table(model, path, pattern=pattern, k=2, cluster=cluster.client)
    pd.testing.assert_frame_equal(tlb.load_table(path), expected, check_dtype=False, atol=1e-5)

    with tlb.attach(model), pytest.raises(tlb.InputError, match="hooks cannot follow"):
        tlb.save_table(model, path, cluster=cluster.client)
    next(model.blocks[1].parameters()).data[0] += 1e-6
    with pytest.raises(tlb.InputError, match="got other weights"):
        tlb.save_table(model, path, cluster=cluster.client)
    with pytest.raises(tlb.InputError, match="Give its name"):
        tlb.save_table(zoo.load_lens(folder_of("gpt2"), "bridge"), path, cluster=cluster.client)
    assert len(tlb.load_table(path)) == len(expected)


def test_mistakes_name_their_remedy(cluster, folder_of, corpus, tmp_path, monkeypatch):
    def count(where, **options):
        tlb.count_bigrams(folder_of("gpt2"), corpus, cluster=where, **options)

    lock = threading.Lock()
    with pytest.raises(tlb.InputError, match="cannot be sent"):
        count(cluster.client, segment=lambda line: lock and line)
    with pytest.raises(tlb.InputError, match="exited: no dictionary"):
        count(cluster.client, segment=lambda line: sys.exit("no dictionary"))
    with pytest.raises(tlb.InputError, match="There is no folder"):
        tlb.save_table(tmp_path / "absent", tmp_path / "table", cluster=cluster.client)
    with pytest.raises(tlb.InputError, match="must be a Dask client"):
        count(True)
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}):
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(tlb.InputError, match="Cannot reach a Dask scheduler"):
            count(f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(tlb.InputError, match=r"pip install '\.\[cluster\]'"):
        count(cluster.address)


def test_a_scheduler_that_dies_ends_the_job(folder_of, corpus, tmp_path, monkeypatch):
    from tests.dask_cluster import Cluster

    def blocks(reader, sources):
        yield ["the cat"]
        doomed.scheduler.kill()
        yield from [["the cat"]] * 50

    monkeypatch.setattr(text.TextReader, "blocks", blocks)
    with dask.config.set({"distributed.comm.timeouts.connect": "2s"}):
        doomed = Cluster(tmp_path).refill()
        try:
            with pytest.raises(tlb.InputError, match="scheduler has gone"):
                tlb.count_bigrams(folder_of("gpt2"), corpus, cluster=doomed.address)
        finally:
            doomed.close()


PAGE_FAULTS = """
import resource
from transformer_lens_bigram.jobs import worker

def faults():
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    for _ in range(100):
        b"x" * 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with worker._reusing_memory():
    during = faults()
print(during, faults())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the setting is glibc's")
def test_freed_memory_is_used_again_during_a_unit_and_given_back_after_it():
    as_dask_sets_it = os.environ | {"MALLOC_TRIM_THRESHOLD_": "65536"}
    printed = subprocess.check_output([sys.executable, "-c", PAGE_FAULTS], env=as_dask_sets_it)
    during, after = map(int, printed.split())
    assert 10 * during < after


def _own_worker(item):
    time.sleep(0.7)
    return distributed.get_worker().address


@pytest.fixture
def many_threads():
    """Workers of four threads, which seem to Dask to have room for more units."""
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    options["protocol"] = "tcp://"
    with distributed.LocalCluster(n_workers=0, threads_per_worker=4, **options) as cluster:
        yield cluster


def test_units_are_spread_over_workers_of_many_threads(many_threads):
    many_threads.scale(3)
    many_threads.wait_for_workers(3)
    with each(_own_worker, range(6), many_threads) as results:
        assert sorted(Counter(results).values()) == [2, 2, 2]


def test_an_adaptive_cluster_grows_for_the_units_that_wait(many_threads):
    many_threads.adapt(maximum=3, interval="100ms", target_duration="500ms")
    with each(_own_worker, range(6), many_threads) as results:
        assert len(set(results)) == 3
