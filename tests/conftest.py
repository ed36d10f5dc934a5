import collections
import functools

import pytest
import torch
from hypothesis import settings

import transformer_lens_bigram as tlb
from tests import corpus_oracle, tree_oracle, zoo
from tests.oracle import Oracle

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


_LEFT_OUT = {}


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skip as a failure")


def pytest_ignore_collect(collection_path, config):
    """These need spaCy or Dask even to be imported, and have only `one_lens` tests."""
    if collection_path.name in ("test_cluster.py", "test_parsing.py"):
        return config.option.markexpr == "not one_lens" or None


def pytest_collection_modifyitems(config, items):
    """What does not apply here is deselected, so a skip means that a package is missing."""

    def applies(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        reasons = [mark.args[1] for mark in item.iter_markers("only_if") if not mark.args[0]]
        if zoo.lacks(given.get("architecture"), given.get("kind")):
            reasons.append(f"needs {given['architecture']} as a {given['kind']} model")
        _LEFT_OUT.update((item.nodeid, reason) for reason in reasons)
        return not reasons

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def pytest_terminal_summary(terminalreporter):
    for reason, count in collections.Counter(_LEFT_OUT.values()).items():
        terminalreporter.line(f"NOT APPLICABLE [{count}] {reason}")


def pytest_sessionfinish(session):
    stats = session.config.pluginmanager.get_plugin("terminalreporter").stats
    if session.config.option.no_skips and stats.get("skipped"):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def folder_of(tmp_path_factory):
    """The folder of a tiny model. TransformerLens reads meaning into names, so these have none."""

    @functools.cache
    def build(architecture, seed=0):
        return zoo.save(tmp_path_factory.mktemp("tiny"), architecture, seed)

    return build


@pytest.fixture(scope="session")
def oracle_of(folder_of):
    return functools.cache(lambda name: Oracle(zoo.load_plain(folder_of(name)), zoo.TOKENS))


@pytest.fixture(scope="session", params=zoo.CLASSES)
def kind(request):
    return request.param


@pytest.fixture(scope="session")
def load(folder_of, kind):
    def fresh(architecture="gpt2", **steps):
        return zoo.load_lens(folder_of(architecture), kind, **steps)

    return fresh


@pytest.fixture
def model(load):
    """A tiny GPT-2 that the test may alter."""
    return load()


@pytest.fixture(scope="session")
def shared_model(load):
    """A tiny GPT-2 that the test must leave alone."""
    return load()


@pytest.fixture(scope="session")
def oracle(oracle_of):
    return oracle_of("gpt2")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def cache_of_our_own(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TL_BIGRAM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def beside_the_oracles():
    """They are on the CPU. on_a_device.py is what uses a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("transformer_lens_bigram.model.loading.default_device", lambda: "cpu")
        yield


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(corpus_oracle.sample_lines()))
    return path


@pytest.fixture(scope="session")
def counts(folder_of, corpus):
    return tlb.count_bigrams(folder_of("gpt2"), corpus)


@pytest.fixture(scope="session")
def decoder(folder_of):
    """A tiny GPT-2 from our own loader, which the test must leave alone."""
    return tlb.load_model(folder_of("gpt2"))


@pytest.fixture(scope="session")
def treebank_files(tmp_path_factory):
    folder, files = tmp_path_factory.mktemp("treebank"), []
    for seed, (split, count) in enumerate({"train": 96, "dev": 24, "test": 40}.items()):
        files.append(folder / f"{split}.conllu")
        files[-1].write_text(tree_oracle.conllu(count, seed), "utf-8")
    return files


@pytest.fixture(scope="session")
def treebanks(treebank_files):
    return [tlb.read_treebank(file) for file in treebank_files]


@pytest.fixture(scope="session")
def bert(folder_of):
    """A tiny BERT that the test must leave alone."""
    return tlb.load_model(folder_of("bert"))


@pytest.fixture(scope="session")
def probes(bert, treebanks):
    return tlb.train_probes(bert, *treebanks[:2], seeds=[1, 2])
