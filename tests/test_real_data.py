"""Public corpora in ../shared/data, and the experiments. Left out where the data is absent."""

import lzma
import re
import unicodedata
from pathlib import Path

import pandas as pd
import pytest

import transformer_lens_bigram as tlb
from experiments import train_small
from experiments.__main__ import MODULES
from experiments.__main__ import main as run_experiments
from transformer_lens_bigram.corpus.reading.text import TextReader

ROOT = Path(__file__).parent.parent
DATA = ROOT.parent / "shared" / "data"
pytestmark = [
    pytest.mark.only_if(
        DATA.is_dir(), "needs the corpora in ../shared/data, which are no part of the project"
    ),
    pytest.mark.one_lens,
]

# AP at 10, 50 and 100, from a script that shares no code with the package.
CHECK_FIGURES = {
    "fl": [0.412, 0.333, 0.301],
    "flqk": [0.450, 0.342, 0.302],
    "mlp": [0.442, 0.333, 0.294],
    "second": [0.456, 0.344, 0.306],
    "first-two": [0.430, 0.353, 0.317],
    "direct-fl": [0.037, 0.052, 0.061],
    "unigram": [0.394, 0.338, 0.299],
    "untouched": [0.524, 0.394, 0.354],
}


@pytest.mark.pretrained
def test_gpt2_on_wikipedia():
    model = tlb.load_model("gpt2")
    counts = tlb.count_bigrams(model, DATA / "en_wikipedia/enwiki_*.txt.xz", keep_tokens=False)
    lexicon, patterns = DATA / "wordnet_en/lemmas.txt.xz", list(CHECK_FIGURES)[:-2]
    summary = tlb.evaluate_next_words(model, counts, lexicon=lexicon, patterns=patterns).summary
    for name, expected in CHECK_FIGURES.items():
        actual = summary.loc[summary["pattern"] == name, "average_precision"].tolist()
        assert actual == pytest.approx(expected, abs=0.005), name


@pytest.mark.parametrize(
    ("file", "start", "marks"),
    [
        (
            "en_wikitext2/wiki.test.raw.txt.xz",
            "Robert Boulter is an English film, ",
            ["@-@", "= ="],
        ),
        ("en_wikipedia/wiki_00.xz", "Anarchism is a political", ["<doc", "</doc>"]),
    ],
)
def test_markup_is_recognised(file, start, marks):
    text = "\n".join(line for block in TextReader().blocks([DATA / file]) for line in block)
    assert text.startswith(start)
    assert not [mark for mark in marks if mark in text]


def test_wordnets():
    lemmas = tlb.read_lexicon(DATA / "wordnet_en/lemmas.txt.xz")
    adverbs = tlb.read_lexicon(DATA / "wordnet_en/index.adv")
    assert (len(lemmas), len(adverbs)) == (147306, 4481)
    assert adverbs.lemmas < lemmas.lemmas
    assert "世界" in tlb.read_lexicon(DATA / "wordnet_ja_standin/wn-wikt-jpn.tab")


def test_the_experiments_on_a_freshly_trained_japanese_model(tmp_path):
    model, out = tmp_path / "model", tmp_path / "out"
    options = [
        DATA / "ja_wikipedia_leads/leads.txt.xz",
        "--out",
        model,
        "--steps=2",
        "--vocabulary=3000",
    ]
    train_small.main(list(map(str, options)))
    arguments = ["--models", model, "--corpus", "leads", model / "held_back.txt", "--out", out]
    arguments += ["--lexicon", DATA / "wordnet_ja_standin", "--min-candidates", 1]
    run_experiments(list(map(str, arguments)))
    assert {file.stem for file in out.iterdir()} == set(MODULES)
    precision = pd.read_csv(out / "table2_next_words.csv").groupby("pattern")["average_precision"]
    assert precision.mean().idxmax() == "unigram"  # two steps teach the model next to nothing


@pytest.mark.parametrize(
    ("name", "count"), [("ud_english_ewt/en_ewt", 2077), ("ud_japanese_gsd/ja_gsd", 543)]
)
def test_a_treebank_is_read_as_its_comments_say_it_was_written(name, count):
    file = DATA / f"{name}-ud-test.conllu.xz"
    comments = re.findall(
        "^# text = (.*)", lzma.decompress(file.read_bytes()).decode(), re.MULTILINE
    )
    assert len(comments) == count
    written = [unicodedata.normalize("NFC", text).replace("\xa0", " ") for text in comments]
    assert [sentence.text for sentence in tlb.read_treebank(file)] == written


@pytest.mark.pretrained
def test_a_probe_of_bert_beats_its_embeddings_and_the_chain():
    sentences = tlb.read_treebank(DATA / "ud_english_ewt/en_ewt-ud-dev.conllu.xz")
    model = tlb.load_model("google-bert/bert-base-cased")
    states = tlb.word_states(model, [s for s in sentences if 8 <= len(s) <= 12], layers=range(8))
    train, dev, test = (
        states.subset(part) for part in (range(80, len(states)), range(20), range(20, 80))
    )
    scores = tlb.train_probes(model, train, dev, layers=[0, 7]).evaluate(model, test).scores
    assert scores["uuas"][1] > max(scores["uuas"][0], scores["chain_uuas"][0]) + 0.1
