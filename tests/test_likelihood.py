"""Sentence scores against a loop over Hugging Face's own model."""

import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import hook_count
from transformer_lens_bigram.model.fast import shortcuts

TEXTS = ["the cat jumps over York.", "New", "A yak's high, lazy dogs", "the fox", "New York 12345"]


@torch.no_grad()
def looped(source, texts, within_word=False, bos=True):
    plain, tokenizer = zoo.load_plain(source), hf.AutoTokenizer.from_pretrained(source)

    def log_probs(ids):
        return plain(torch.tensor([ids])).logits[0, :, : len(tokenizer)].double().log_softmax(-1)

    def causal(text):
        ids = [tokenizer.bos_token_id] * bos + tokenizer.encode(text, add_special_tokens=False)
        return sum(row[token] for row, token in zip(log_probs(ids), ids[1:], strict=False))

    def masked(text):
        encoded, total = tokenizer(text), 0
        ids, words = encoded["input_ids"], encoded.word_ids()
        for place in range(1, len(ids) - 1):
            hidden = [
                tokenizer.mask_token_id
                if other == place or (within_word and other > place and word == words[place])
                else token
                for other, (token, word) in enumerate(zip(ids, words, strict=True))
            ]
            total += log_probs(hidden)[place, ids[place]]
        return total

    return torch.stack([(masked if zoo.is_masked(source) else causal)(text) for text in texts])


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3)


@pytest.fixture
def always_quick(monkeypatch):
    monkeypatch.setattr(shortcuts, "FEWEST_TO_GAIN", 0)


@pytest.mark.parametrize(
    "architecture", ["gpt2", "neox", "opt", "bloom", "gemma2", "bert", "roberta"]
)
def test_scores_equal_a_plain_loop(load, folder_of, architecture, monkeypatch):
    model, expected = load(architecture), looped(folder_of(architecture), TEXTS)
    tlb.score_sentences(model, TEXTS[:1])  # transformers may add hooks of its own at first
    hooks = hook_count(model)
    for fewest in (0, 10**9):
        monkeypatch.setattr(shortcuts, "FEWEST_TO_GAIN", fewest)
        assert_same(tlb.score_sentences(model, TEXTS), expected)
    assert hook_count(model) == hooks


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_the_rest_of_a_word_can_be_masked(load, folder_of, architecture, always_quick):
    expected = looped(folder_of(architecture), TEXTS, within_word=True)
    assert not expected.allclose(looped(folder_of(architecture), TEXTS))
    assert_same(tlb.score_sentences(load(architecture), TEXTS, masking="within-word"), expected)


def test_with_no_bos_the_first_token_is_not_scored(shared_model, folder_of):
    expected = looped(folder_of("gpt2"), TEXTS[2:], bos=False)
    assert_same(tlb.score_sentences(shared_model, TEXTS[2:], bos=False), expected)


@pytest.mark.one_lens
@given(st.lists(st.text("abc .,York", min_size=1, max_size=30).filter(str.strip), max_size=12))
def test_a_score_does_not_depend_on_its_company(bert, texts):
    together = tlb.score_sentences(bert, texts + texts)
    assert together[: len(texts)].equal(together[len(texts) :])
    for text, score in zip(texts[:2], together, strict=False):
        assert_same(tlb.score_sentences(bert, [text])[0], score)


def test_a_hook_sees_every_position(model, always_quick):
    def blank_second(stream, hook):
        return stream * (torch.arange(stream.shape[1]) != 1)[:, None]

    model.add_hook(f"blocks.{zoo.LAYERS - 1}.hook_resid_post", blank_second)
    ids = torch.tensor([0, *model.tokenizer.encode(TEXTS[0], add_special_tokens=False)])
    log_probs = model(ids[None])[0, :-1, : zoo.TOKENS].log_softmax(-1)
    expected = log_probs.gather(1, ids[1:, None]).sum().double()
    assert_same(tlb.score_sentences(model, TEXTS)[0], expected.detach())


@pytest.mark.one_lens
def test_japanese_is_lower_cased_and_unknown_tokens_are_told(folder_of, caplog):
    model = tlb.load_model(folder_of("japanese"))
    scores = tlb.score_sentences(model, ["新しいCPUを買う", "新しいcpuを買う", "鯨を見る"])
    assert scores[0] == scores[1] and "1 of 3 texts have an unknown token" in caplog.text


@pytest.mark.one_lens
@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("the cat", {}, "in a list"),
        ([["the", "cat"]], {}, "list of texts"),
        ([" "], {}, "no token"),
        (["cat " * 63], {}, "63 tokens pass the model's context"),
        (["cat"], {"masking": "word"}, "within-word"),
    ],
)
def test_what_cannot_be_scored_is_refused(bert, texts, options, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.score_sentences(bert, texts, **options)


@pytest.mark.pretrained
@pytest.mark.one_lens
@pytest.mark.parametrize("name", ["gpt2", "google-bert/bert-base-cased"])
def test_real_models(name, always_quick):
    texts = ["The glassblowers near the kiln sing.", "Owls knit.", "A heron waited by the weir."]
    scores = tlb.score_sentences(tlb.load_model(name), texts, masking="within-word")
    assert_same(scores, looped(name, texts, within_word=True))
