"""Surprisal, other ways to score pairs, and erasure, against plain Hugging Face code."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests import zoo
from tests.test_likelihood import TEXTS, assert_same, looped
from transformer_lens_bigram.cli.main import main

one_lens = pytest.mark.one_lens


@torch.no_grad()
def plain_surprisals(source, text):
    """From the probability that the text goes on with exactly these words."""
    plain, tokenizer = zoo.load_plain(source), hf.AutoTokenizer.from_pretrained(source)
    ends = [i for piece, i in tokenizer.get_vocab().items() if piece[0] == "Ġ"] + [
        tokenizer.eos_token_id
    ]
    words, totals = text.split(), [0]
    for count in range(1, len(words) + 1):
        ids = [
            tokenizer.bos_token_id,
            *tokenizer.encode(" ".join(words[:count]), add_special_tokens=False),
        ]
        log_probs = plain(torch.tensor([ids])).logits[0, :, : len(tokenizer)].log_softmax(-1)
        totals.append(
            (
                log_probs[range(len(ids) - 1), ids[1:]].sum() + log_probs[-1, ends].logsumexp(0)
            ).item()
        )
    return -np.diff(totals)


def test_a_word_includes_the_chance_that_it_ends(shared_model, folder_of):
    table = tlb.word_surprisals(shared_model, TEXTS).to_dataframe()
    assert table["word"].tolist() == " ".join(TEXTS).split()
    expected = np.concatenate([plain_surprisals(folder_of("gpt2"), text) for text in TEXTS])
    np.testing.assert_allclose(table["surprisal"], expected, atol=1e-3)


@one_lens
@pytest.mark.pretrained
def test_gpt2s_surprisals():
    text = "The glassblowers, near the kiln, sing."
    found = tlb.word_surprisals(tlb.load_model("gpt2"), [text]).table["surprisal"]
    np.testing.assert_allclose(found, plain_surprisals("gpt2", text), atol=2e-3)


@one_lens
@given(
    st.lists(
        st.lists(st.text("acthe.,Yé猫", min_size=1, max_size=4), min_size=1, max_size=4),
        min_size=1,
        max_size=3,
    )
)
def test_words_sum_to_their_sentence(decoder, bert, texts):
    sentences = list(map(tlb.Sentence, texts))
    for model in (decoder, bert):
        table = tlb.word_surprisals(model, sentences, boundary=False).table
        sums = table.groupby("sentence")["surprisal"].sum()
        np.testing.assert_allclose(sums, -tlb.score_sentences(model, sentences), atol=1e-3)


@one_lens
def test_words_on_the_users_own_boundaries(decoder, folder_of):
    def table(words, spans, **options):
        sentence = tlb.Sentence(words, text="the cat.", spans=spans)
        return tlb.word_surprisals(decoder, [sentence], **options).table

    whole = tlb.word_surprisals(decoder, ["the cat."]).table["surprisal"]
    apart = table(["the", "cat", "."], [(0, 3), (4, 7), (7, 8)])["surprisal"]
    assert [apart[0], apart[1] + apart[2]] == pytest.approx(whole.tolist())
    cut = table(["the", "c", "at", "."], [(0, 3), (4, 5), (5, 7), (7, 8)])
    assert cut["shares_token"].tolist() == [False, True, True, False]
    assert cut["surprisal"][1] == apart[1] and math.isnan(cut["surprisal"][2])
    first, second = tlb.word_surprisals(decoder, ["the cat"], bos=False).table["surprisal"]
    assert math.isnan(first) and second > 0

    japanese = tlb.load_model(folder_of("japanese"))
    words = tlb.word_surprisals(japanese, [["新しい", "ＣＰＵ", "を", "買う", "鯨"]]).table
    assert words["surprisal"].sum() == pytest.approx(
        -tlb.score_sentences(japanese, ["新しいＣＰＵを買う鯨"]).item()
    )
    assert words["unknown"].tolist() == [False] * 4 + [True]
    mixed = [["猫", "cpu", "cpu", "を", "見る"]]
    last = [
        tlb.word_surprisals(japanese, mixed, boundary=on).table["surprisal"][4]
        for on in (True, False)
    ]
    assert last[0] == pytest.approx(last[1], abs=1e-4)
    assert tlb.word_surprisals(decoder, ["the\n cat."]).table["surprisal"].equals(whole)
    with pytest.raises(tlb.InputError, match="single words"):
        tlb.word_surprisals(decoder, ["the", "cat"])
    with pytest.raises(tlb.InputError, match="--segment"):
        tlb.word_surprisals(japanese, ["猫を見る"])


@one_lens
def test_the_surprisal_command(decoder, folder_of, tmp_path, capsys):
    (file := tmp_path / "texts.txt").write_bytes("\ufeffthe  cat\r\n\r\nNew York \r\n".encode())
    command = ["surprisal", str(folder_of("gpt2"))]
    assert main([*command, str(file), "--lines", f"--out={tmp_path}/a.parquet"]) == 0
    expected = tlb.word_surprisals(decoder, ["the cat", "New York"]).table
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "a.parquet"), expected)
    assert main([*command, "猫が鳴く", "--segment=fugashi", "--format=json"]) == 0
    assert [row["word"] for row in json.loads(capsys.readouterr().out)] == ["猫", "が", "鳴く"]
    assert main([*command, str(file)]) == main([*command, "a", "--format=parquet"]) == 1


@one_lens
def test_pairs_keep_their_columns_and_are_scored_three_ways(decoder, folder_of, counts, tmp_path):
    rows = [
        {
            "pairID": str(n),
            "linguistics_term": "ab"[n % 2],
            "simple": n < 2,
            "right": "x",
            "good": good,
            "bad": bad,
        }
        for n, (good, bad) in enumerate(zip(TEXTS, [*TEXTS[1:], "the cat"], strict=True))
    ]
    (tmp_path / "pairs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    counts.save(tmp_path / "counts")
    options = ["--score=slor", f"--unigrams={tmp_path}/counts", "--by=Linguistics_Term"]
    assert (
        main(
            [
                "agreement",
                str(folder_of("gpt2")),
                f"{tmp_path}/pairs.jsonl",
                *options,
                f"--out={tmp_path}/out",
            ]
        )
        == 0
    )

    sheet = pd.DataFrame(rows).astype({"pairID": int}).rename(columns={"right": "file_right"})
    items = sheet.merge(pd.read_csv(tmp_path / "out/items.csv"), on=list(sheet))
    assert len(items) == len(rows) and items["right"].dtype == bool
    shares = (counts.unigrams + 1) / (counts.unigrams + 1).sum()
    for side in ("good", "bad"):
        ids = [decoder.tokenizer.encode(text, add_special_tokens=False) for text in items[side]]
        sums, sizes = looped(folder_of("gpt2"), items[side]).numpy(), np.array([*map(len, ids)])
        assert items[f"{side}_tokens"].tolist() == sizes.tolist()
        np.testing.assert_allclose(items[f"{side}_mean"], sums / sizes, atol=1e-4)
        slor = (sums - [np.log(shares[own]).sum() for own in ids]) / sizes
        np.testing.assert_allclose(items[f"{side}_slor"], slor, atol=1e-4)
    assert items["right"].equals(items["good_slor"] > items["bad_slor"])
    accuracy = tlb.load_csv(tmp_path / "out/accuracy.csv").set_index("linguistics_term")
    assert accuracy["accuracy"]["a"] == items["right"][::2].mean()
    assert accuracy["by_sum"]["all"] == (items["good_score"] > items["bad_score"]).mean()
    lengths = tlb.load_results(tmp_path / "out").to_dataframe("lengths").set_index("lengths")
    assert lengths["pairs"]["good is longer"] == (items["good_tokens"] > items["bad_tokens"]).sum()
    with pytest.raises(tlb.InputError, match="--unigrams"):
        tlb.evaluate_agreement(decoder, score="slor")


@one_lens
@given(
    st.lists(
        st.text('aN A=+-"#1.\n,猫', min_size=1, max_size=4) | st.sampled_from(["null", "TRUE"]),
        min_size=1,
    )
)
def test_words_stay_text_in_a_file(tmp_path_factory, words):
    path = tmp_path_factory.mktemp("table") / "a.csv"
    tlb.save_csv(pd.DataFrame({"sentence": 1, "word": words}), path)
    assert tlb.load_csv(path)["word"].tolist() == words
    for cell in pd.read_csv(path)["word"]:
        assert isinstance(cell, str) and (len(cell) == 1 or cell[0] not in "=+-@")


@one_lens
def test_latex_shows_text_as_text():
    table = pd.DataFrame({"a_b": ["[\\input{x}] 5% <&>", None], "gain": [-0.5, np.nan]})
    assert tlb.to_latex(table).splitlines()[2:6] == [
        r"a\_b & gain \\",
        r"\midrule",
        r"{[}\textbackslash{}input\{x\}{]} 5\% \textless{}\&\textgreater{} & $-$0.500 \\",
        r"-- & -- \\",
    ]


@pytest.mark.parametrize("architecture", ["gpt2", "bert"])
def test_erasure_removes_what_the_probe_reads(
    load, folder_of, treebanks, architecture, monkeypatch
):
    model, dev = load(architecture), treebanks[1]
    recipe = tlb.Recipe(rank=6, most_epochs=2)
    probes = tlb.train_probes(model, dev, dev, kind="single", layers=[1, 2], recipe=recipe)
    with model.hooks(tlb.erase_probe(model, probes, dev, layer=2)):
        assert probes.distances(model, dev, layer=2)[0].max() < 1e-3
    assert probes.distances(model, dev, layer=2)[0].max() > 0.1

    words = torch.cat([states[2] for states in tlb.word_states(model, dev)])
    projection, plain = probes.probe(layer=2).projection, zoo.load_plain(folder_of(architecture))
    onto = projection @ torch.linalg.pinv(projection)

    def erase(module, inputs):
        stream = inputs[0].clone()
        stream[:, 1:] -= (stream[:, 1:] - words.mean(0)) @ onto
        return stream, *inputs[1:]

    next(m for m in plain.modules() if isinstance(m, torch.nn.ModuleList))[
        2
    ].register_forward_pre_hook(erase)
    monkeypatch.setattr(zoo, "load_plain", lambda source: plain)
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))[:2]
    good, bad = (
        looped(folder_of(architecture), [text for pair in pairs for text in pair]).view(-1, 2).T
    )
    table = tlb.evaluate_erasure(model, probes, dev, pairs, layers=2).table.set_index("removed")
    own, tokens = (
        table.loc["the probe's"],
        tlb.evaluate_agreement(model, pairs).items["good_tokens"].sum(),
    )
    assert_same(torch.tensor(own["loss"]).double(), -good.sum() / tokens)
    assert own["accuracy"] == (good > bad).float().mean()
    assert own["loss_change"] == pytest.approx(own["loss"] - table["loss"]["nothing"])
    assert own["variance"] == pytest.approx(
        ((words @ onto).var(0).sum() / words.var(0).sum()).item(), 1e-3
    )
    assert table["variance"]["random, same variance"] == pytest.approx(own["variance"], 1e-3)
    assert table["variance"]["random, same rank"] == pytest.approx(6 / zoo.WIDTH, abs=0.08)


@one_lens
def test_the_erase_command(bert, folder_of, probes, treebanks, treebank_files, tmp_path, capsys):
    command = ["erase", str(folder_of("bert")), str(tmp_path), str(treebank_files[1]), "-n4"]
    probes.save(tmp_path)
    assert main(command) == 1 and "mixture of layers" in capsys.readouterr().err
    tlb.train_probes(bert, *treebanks[:2], kind="tags", layers=[1, 2]).save(tmp_path)
    assert main([*command, "--layers=1,2", "--draws=1", "--format=json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert [row["layer"] for row in rows] == [None, 1, 1, 1, 2, 2, 2]
    assert rows[1]["rank"] <= len({tag for sentence in treebanks[0] for tag in sentence.upos})


@one_lens
def test_a_sheets_own_cells_come_back_as_they_went_in(decoder, tmp_path):
    rows = [
        "condition,item,id,rating,filler,good,bad",
        "1,1,001,3.0,TRUE,The cat saw.,The cat see.",
    ]
    (sheet := tmp_path / "a.csv").write_text(
        "\n".join([*rows, "2,2,002,4.5,FALSE,A cat saw.,A cat see."])
    )
    result = tlb.run_agreement(decoder, tlb.read_pairs(sheet), tmp_path / "out", by="item")
    theirs = pd.read_csv(sheet).rename(columns={"item": "file_item"})
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out/items.csv")[list(theirs)], theirs)
    pd.testing.assert_frame_equal(tlb.load_results(tmp_path / "out").items, result.items)
    assert result.items["id"].tolist() == ["001", "002"]
    assert tlb.to_latex(pd.DataFrame({"first": [1 / 3]})).splitlines()[4] == r"0.333 \\"
