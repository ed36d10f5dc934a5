"""Files of each format version, as they were first written, still open whole.

formats/1 came from the tiny models of zoo.py. Never make it again: a new version gets a new folder.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import transformer_lens_bigram as tlb
from tests import corpus_oracle
from transformer_lens_bigram.report.page.contents import sections_of
from transformer_lens_bigram.treebank.parsing.result import PARSED

pytestmark = pytest.mark.one_lens


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(Path(__file__).parent / "formats/1", tmp_path / "1"))


def test_counts_a_table_and_a_pattern(stored, decoder):
    counts = tlb.load_counts(stored / "counts", decoder)
    encoded = corpus_oracle.encode(decoder.tokenizer, corpus_oracle.sample_lines(40))
    assert corpus_oracle.as_counter(counts) == corpus_oracle.pair_counts(encoded)
    assert np.concatenate([*counts.token_blocks()]).tolist() == [
        i for ids in encoded for i in (*ids, -1)
    ]
    table = tlb.load_table(stored / "table.parquet", decoder)
    words = tlb.next_words(decoder, table["query_id"], pattern=stored / "pattern", k=1)
    assert words.log_probs[:, 0].tolist() == pytest.approx(list(table["log_prob"]), abs=1e-4)


def test_probes_and_their_checkpoints(stored, bert):
    sentences, expected = (
        tlb.read_treebank(stored / "treebank/train.conllu"),
        tlb.load_csv(stored / "results/layers.csv"),
    )
    probes = tlb.load_probes(stored / "results", bert)
    assert list(probes.evaluate(bert, sentences).scores["uuas"]) == pytest.approx(
        list(expected["uuas"])
    )
    resumed = tlb.train_probes(
        bert, sentences, sentences, layers=1, folder=stored / "results/training"
    )
    assert resumed.probe().projection.equal(probes.probe().projection)


def test_folders_of_results(stored):
    runs = {section.topic.name: len(section.articles) for section in sections_of([stored])}
    kinds = ["next", "context", "phrases", "heads", "probing", "agreement"]
    assert runs == dict.fromkeys(kinds, 1) | {"trees": 3}
    assert tlb.write_report(stored).stat().st_size
    with PARSED.claim(stored / "treebank") as out:
        assert out.before == json.loads((stored / "treebank/parse.json").read_text())
