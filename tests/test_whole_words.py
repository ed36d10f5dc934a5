"""Words of several tokens, as followers and as candidates."""

import json
from itertools import pairwise

import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import assert_close
from transformer_lens_bigram.cli.main import main


@torch.no_grad()
def chained(plain, context, pieces):
    log_probs = (
        plain(torch.tensor([[0, *context, *pieces]])).logits[0, :, : zoo.TOKENS].log_softmax(-1)
    )
    return sum(log_probs[len(context) + at, piece].item() for at, piece in enumerate(pieces))


@pytest.fixture(scope="module")
def encode(shared_model):
    return lambda text: shared_model.tokenizer.encode(text, add_special_tokens=False)


def test_a_follower_is_its_first_token_and_then_the_rest(shared_model, oracle, encode):
    (new,), (first, *rest) = encode(" New"), encode(" kiwi")
    expected = oracle.log_probs(torch.tensor([new]), "fl")[0, first] + chained(
        oracle.model, [new, first], rest
    )
    assert_close(
        tlb.next_log_probs(shared_model, " New", "fl", targets=[" the", " kiwi"])[0, 1:],
        expected[None],
    )
    found = tlb.previous_words(shared_model, " kiwi", [" New"], pattern="fl")
    assert found.queries == [" kiwi"] and found.scores.item() == pytest.approx(
        expected.item(), abs=1e-4
    )


def test_context_words(shared_model, oracle, encode):
    words, pairs = [" kiwi", " cat", " zebra crossing"], [(" New", " York"), (" high", " tide")]
    expected = [
        [chained(oracle.model, encode(f"The{word},{first}"), encode(second)) for word in words]
        for first, second in pairs
    ]
    assert_close(
        tlb.context_scores(shared_model, pairs, words, method="in-context"),
        torch.tensor(expected),
        3e-4,
    )
    found = tlb.context_words(shared_model, pairs, words)
    assert found.pairs == pairs and found.to_dataframe()["token"].tolist() == [
        *found.tokens[0],
        *found.tokens[1],
    ]
    assert found.tokens[1] == sorted(words, key=lambda word: -expected[1][words.index(word)])
    links = list(pairwise(encode(" high tide")))
    chained_scores = tlb.context_scores(shared_model, links, words).sum(0, keepdim=True)
    assert_close(tlb.context_scores(shared_model, pairs[1:], words), chained_scores, 1e-3)
    for method in ("gradient", "embedding"):
        whole, pieces = (
            tlb.context_scores(shared_model, pairs, c, method=method)
            for c in ([" kiwi"], encode(" kiwi"))
        )
        assert_close(whole[:, 0], pieces.mean(1))


def test_followers_are_whole_characters(shared_model, oracle, encode):
    found, query = tlb.phrase_words(shared_model, "猫", k=30), encode("猫")
    assert "<0x" not in "".join(found.tokens[0]) and found.pieces
    assert "<0x" in "".join(tlb.phrase_words(shared_model, "猫", k=30, whole="tokens").tokens[0])
    assert (found.log_probs.diff() <= 0).all()
    for place, text in enumerate(found.tokens[0]):
        pieces = found.pieces.get((0, place), [found.token_ids[0, place].item()])
        assert shared_model.tokenizer.decode(pieces, clean_up_tokenization_spaces=False) == text
        assert found.log_probs[0, place] == pytest.approx(
            chained(oracle.model, query, pieces), abs=3e-4
        )


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_gpt2_completes_words_and_japanese(capsys):
    assert (
        main(["next", "gpt2", "Los", "を", "--whole=words", "--pattern=after-bos", "--format=json"])
        == 0
    )
    tokens = [row["token"] for row in json.loads(capsys.readouterr().out)]
    assert {" Angeles", " Alamos", "使"} <= {*tokens} and "<0x" not in "".join(tokens)
    assert (
        main(
            [
                "context",
                "gpt2",
                "New",
                "Zealand",
                "--candidates",
                "Broadway",
                "kiwi",
                "--format=json",
            ]
        )
        == 0
    )
    assert json.loads(capsys.readouterr().out)[0]["token"] == " kiwi"
