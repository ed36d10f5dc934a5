"""From raw text to treebanks, with spaCy's small English model and GiNZA."""

import itertools
import json
import textwrap

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from experiments.probing.__main__ import main as run_study
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.treebank.parsing import job, parser
from transformer_lens_bigram.treebank.parsing.splitting import Splitter

spacy = pytest.importorskip("spacy")
pytestmark = pytest.mark.one_lens

ENGLISH = "en_core_web_sm"
PLAIN = [
    f"The {who} {did} {what}."
    for who, did, what in itertools.product(
        ["farmer", "old teacher", "city council", "young artist"],
        ["bought", "sold", "painted"],
        ["a house", "the boat", "1,000 chairs", "two doors"],
    )
]
OTHERS = [
    "The farmer, a tall man, bought a boat.",
    "The man who lives here bought a boat.",
    "The boat was painted by the farmer.",
    "Did the farmer buy a boat?",
    "She bought a boat.",
    "The well-known farmer bought a boat.",
    "The farmer slept in the barn.",
    "the farmer bought a house.",
]


@pytest.fixture(scope="module")
def nlp():
    if not spacy.util.is_package(ENGLISH):
        pytest.skip(f"run: python -m spacy download {ENGLISH}")
    return parser.load_parser(ENGLISH)


@pytest.fixture
def parse(nlp, tmp_path):
    def run(lines, name=ENGLISH, **options):
        (tmp_path / "text.txt").write_text("\n".join(lines), "utf-8")
        return tlb.parse_corpus(name, tmp_path / "text.txt", **options)

    return run


def texts(corpus):
    return [sentence.text for sentence in corpus.train + corpus.dev + corpus.test]


def passes_the_authors_filter(doc):
    banned = "acl advcl relcl ccomp csubj csubjpass xcomp aux auxpass dep punct"
    roots = [token for token in doc if token.dep_ == "ROOT"]
    children = [child for child in roots[0].children if not child.is_punct]
    return (
        len(roots) == 1
        and doc[-1].text != "?"
        and not any(token.dep_ in banned.split() or token.is_punct for token in doc[:-1])
        and any(child.dep_.endswith("subj") for child in children)
        and all(list(child.children) for child in children)
    )


def test_dropping_sentences_early_keeps_what_parsing_them_all_keeps(parse, nlp):
    lines = PLAIN + OTHERS[:-1]
    expected = {doc.text for doc in nlp.pipe(lines) if passes_the_authors_filter(doc)}
    assert 40 < len(expected) < len(lines) - 5
    assert set(texts(parse(lines, min_share=0))) == expected


def test_every_sentence_is_counted_under_one_rule(parse):
    corpus = parse([" ".join(PLAIN[:30]), *PLAIN[25:], *OTHERS], max_sentences=20)
    removed = {rule: count for rule, count in corpus.removed.items() if count}
    assert removed == {
        "a question": 1,
        "inner punctuation": 2,
        "a repeat": 6,
        "the label relcl": 1,
        "the label auxpass": 1,
        "a dependent of the root with no child": 1,
        "a rare group": 1,
        "not sampled": 28,
    }
    assert [len(corpus.train), len(corpus.dev), len(corpus.test)] == [16, 2, 2]
    assert corpus.to_dataframe()["left"].iloc[[0, -1]].tolist() == [61, 20]
    assert corpus.groups["group"][0] == "dobj+nsubj"


def test_the_other_filters(parse):
    assert set(texts(parse(OTHERS[:5], filter="paper"))) == set(OTHERS[2:5])
    assert set(texts(parse(OTHERS, filter="none"))) == set(OTHERS)
    with pytest.raises(tlb.InputError, match=r"No sentence passed.*inner punctuation: 1"):
        parse(OTHERS[:1])


def test_the_seed_alone_decides_the_split(parse, monkeypatch):
    expected = texts(parse(PLAIN))
    assert texts(parse(PLAIN[::-1])) == expected != texts(parse(PLAIN, seed=2))
    monkeypatch.setattr(job, "_BATCH", 10)
    monkeypatch.setattr(job, "_WORTH_A_PROCESS", 1)
    assert texts(parse(PLAIN, processes=2)) == expected


def test_odd_spaces_give_valid_conllu(parse, tmp_path):
    corpus = parse(["Ferns  drip.\tMoss waits."], filter="none", folder=tmp_path / "out")
    read = tlb.read_treebank(tmp_path / "out/train.conllu")
    assert sorted(s.words for s in read) == [["Ferns", "drip", "."], ["Moss", "waits", "."]]
    assert [(s.text, s.heads) for s in read] == [(s.text, s.heads) for s in corpus.train]


def test_splitting(nlp):
    sentences = ["Dr. Li paid $3.50 in the U.S. last year.", 'She said "No."', "Why?"]
    sentences += [
        "Lt. Col. Wu led the U.S. Third Army to the U.S.",
        "It was No. 1 in Vol. 2.",
        "No.",
        "Ok",
    ]
    assert list(Splitter(nlp).sentences([" ".join(sentences)])) == sentences


def test_wrapped_prose_gives_the_same_sentences(parse):
    paragraphs = [" ".join(PLAIN[start : start + 8]) for start in (0, 8, 16)]
    wrapped = "\n\n".join(textwrap.fill(paragraph, 44) for paragraph in paragraphs)
    found = parse(wrapped.split("\n"), filter="none")
    texts = [sentence.text for sentence in found.train + found.dev + found.test]
    assert sorted(texts) == sorted(PLAIN[:24])
    assert [record["markup"] for record in found.settings["read"]] == ["wrapped"]


@given(st.lists(st.text('aB .!?"\t。「」', min_size=1), min_size=1, max_size=5))
def test_splitting_loses_nothing(nlp, lines):
    sentences = list(Splitter(nlp).sentences(lines))
    assert "".join("".join(sentences).split()) == "".join("".join(lines).split())


def test_the_command_reads_wikitext_by_name_and_resumes(nlp, tmp_path, capsys, monkeypatch):
    rows = [" = Boats = \n", *(f" {s[:-1].replace(',', ' @,@ ')} . \n" for s in PLAIN)]
    (tmp_path / "set").mkdir()
    pd.DataFrame({"text": [*rows, " The <unk> sold a boat . \n"]}).to_parquet(
        tmp_path / "set/train.parquet"
    )
    out = tmp_path / "out"
    command = ["parse", ENGLISH, f"hf:{tmp_path}/set::train", "--out", str(out)]
    assert main([*command, "--format", "json"]) == 0
    assert json.loads(capsys.readouterr().out)[-1]["left"] == len(PLAIN)
    assert {s.text for s in tlb.read_treebank(out / "*.conllu")} == set(PLAIN)

    before = (out / "test.conllu").read_bytes()
    (out / "test.conllu").unlink()
    monkeypatch.setattr(job, "parse_batch", None)
    assert main(command) == 0 and (out / "test.conllu").read_bytes() == before
    assert main([*command, "--seed", "2"]) == 1
    assert "made with another seed" in capsys.readouterr().err
    (out / "test.conllu").write_bytes(before.replace(b"dobj", b"attr"))
    assert main(command) == 1
    assert "test.conllu is missing, or was edited" in capsys.readouterr().err


def test_the_output_may_not_lie_in_the_corpus(nlp, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(PLAIN))
    with pytest.raises(tlb.InputError, match="among the input"):
        tlb.parse_corpus(ENGLISH, tmp_path, folder=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_missing_model_gets_its_install_command(tmp_path):
    (tmp_path / "text.txt").write_text("Ferns drip.")
    for name, remedy in [
        ("de_core_news_lg", "python -m spacy download de_core_news_lg"),
        ("ja_ginza_electra", "pip install ja_ginza_electra"),
    ]:
        with pytest.raises(tlb.InputError, match=remedy):
            tlb.parse_corpus(name, tmp_path / "text.txt")


def test_generated_trees_are_what_the_parser_finds(nlp, bert, probes):
    pairs = tlb.agreement_pairs(40)
    bare = [(pair.good, pair.bad) for pair in pairs]
    parsed = tlb.evaluate_agreement(bert, bare, probes=probes, parser=ENGLISH).trees
    same = [
        (ours.heads, ours.labels) == (pair.tree.heads, pair.tree.labels)
        for ours, pair in zip(parsed, pairs, strict=True)
    ]
    assert sum(same) >= 30


def test_japanese(tmp_path):
    pytest.importorskip("ja_ginza")
    text = "猫が魚を食べた。犬が　水を飲んだ。彼は「はい。行く。」と言った。\n"
    text += "私が買った本は高い。猫は魚を食べますか。"
    (tmp_path / "text.txt").write_text(text, "utf-8")
    corpus = tlb.parse_corpus("ja_ginza", tmp_path / "text.txt", folder=tmp_path / "out")
    assert sorted(texts(corpus)) == ["犬が 水を飲んだ。", "猫が魚を食べた。"]
    assert corpus.removed["inner punctuation"] == corpus.removed["the label acl"] == 1
    assert corpus.removed["a question"] == 1
    cat = next(s for s in tlb.read_treebank(tmp_path / "out/train.conllu") if s.words[0] == "猫")
    assert (cat.text, cat.heads) == ("猫が魚を食べた。", [5, 1, 5, 3, 0, 5, 5])


def test_the_whole_study(nlp, folder_of, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(PLAIN).replace("a house", "a house in town"))
    model, out = folder_of("bert"), tmp_path / "out"
    shared = ["--models", str(model), "--out", str(out)]
    run_study(
        [
            *shared,
            "--corpus",
            str(tmp_path / "text.txt"),
            "--parser",
            ENGLISH,
            "--seeds=1",
            "--pairs=8",
            f"--work={tmp_path}/work",
        ]
    )
    figures = {path: path.read_bytes() for path in out.glob("figure*.png")}
    assert len(figures) == 5
    assert tlb.load_csv(out / model.name / "accuracy.csv")["pairs"].tolist() == [8, 2, 2, 2, 2]
    for path in figures:
        path.unlink()
    run_study(shared)
    assert figures == {path: path.read_bytes() for path in out.glob("figure*.png")}
