"""Several tokens as a query, candidates in context, and the other look-ups."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, normalizers
from transformers import PreTrainedTokenizerFast

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from tests.checks import EVERY_TOKEN, assert_close
from transformer_lens_bigram.cli.main import main
from transformer_lens_bigram.corpus.ngrams import phrase_followers
from transformer_lens_bigram.model.fast import shortcuts
from transformer_lens_bigram.model.fast.prefixes import empty_prefix
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary

LINES = [*corpus_oracle.sample_lines(), *["the cats cat", "New cats."] * 9]
PAIRS, WORDS = [(5, 17), (280, 3), (5, 99)], [44, 201, 270, 12]


@pytest.fixture(scope="module")
def counts(folder_of, tmp_path_factory):
    path = tmp_path_factory.mktemp("corpus") / "corpus.txt"
    path.write_text("\n".join(LINES))
    return tlb.count_bigrams(folder_of("gpt2"), path)


@torch.no_grad()
def after(plain, ids, size=zoo.TOKENS):
    return plain(torch.tensor([ids])).logits[0, -1, :size].log_softmax(-1)


def encoded(model, text):
    return model.tokenizer.encode(text, add_special_tokens=False)


@pytest.mark.parametrize("architecture", zoo.CONFIGS)
def test_in_context_scores_equal_a_plain_loop(load, folder_of, architecture, monkeypatch):
    model, plain = load(architecture), zoo.load_plain(folder_of(architecture))
    before, between = [0, *encoded(model, "The")], encoded(model, ",")
    expected = [[after(plain, [*before, d, *between, c])[n] for d in WORDS] for c, n in PAIRS]
    for fewest in (10**9, 0):
        monkeypatch.setattr(shortcuts, "FEWEST_TO_GAIN", fewest)
        actual = tlb.context_scores(model, PAIRS, WORDS, method="in-context", batch_size=3)
        assert_close(actual, torch.tensor(expected))


def test_prefixes_are_cached_unless_a_hook_could_tell(model, kind):
    for room in (0, 8):
        stem, widths = empty_prefix(model, 10**4, room).then(torch.tensor([[1, 2, 3]])), []
        with model.embed.register_forward_hook(lambda *call, w=widths: w.append(call[2].shape[1])):
            stem.predict(torch.tensor([4]))
        assert widths == [4 if kind == "bridge" and zoo.LENS < (4, 0) else 1]  # it fills no cache
    widths = []
    model.add_hook("blocks.0.hook_resid_pre", lambda stream, hook: widths.append(stream.shape[1]))
    tlb.context_scores(model, [], [], pattern="fl")
    widths.clear()
    tlb.context_scores(model, PAIRS, EVERY_TOKEN, method="in-context", template="{}")
    assert set(widths) == {3}


def test_context_words_are_found_in_context_from_a_shortlist(shared_model, folder_of):
    exact = tlb.context_scores(shared_model, PAIRS, EVERY_TOKEN, method="in-context")
    plain, lead = zoo.load_plain(folder_of("gpt2")), [0, *encoded(shared_model, "The")]
    onward = encoded(shared_model, " and the")
    guesses = torch.stack(
        [after(plain, [*lead, c, n, *onward]) - after(plain, [*lead, c, *onward]) for c, n in PAIRS]
    )
    rough = guesses.scatter(1, torch.tensor(PAIRS), -torch.inf).topk(20).indices
    words = tlb.context_words(shared_model, PAIRS, EVERY_TOKEN, shortlist=20, k=5)
    assert (words.method, words.pattern) == ("in-context", None)
    best = exact.gather(1, rough).topk(5)
    assert words.token_ids.equal(rough.gather(1, best.indices))
    assert_close(words.scores, best.values)
    for options, message in [
        ({"method": "in-context", "pattern": "fl"}, "untouched model"),
        ({"template": "The"}, "one {}"),
        ({"template": "{}", "pattern": "fl"}, "A template is for"),
    ]:
        with pytest.raises(tlb.InputError, match=message):
            tlb.context_words(shared_model, PAIRS, **options)


@pytest.mark.one_lens
def test_japanese_phrases_and_related_words(folder_of):
    model, plain = tlb.load_model(folder_of("japanese")), zoo.load_plain(folder_of("japanese"))
    ids, size = model.tokenizer.convert_tokens_to_ids, len(model.tokenizer)
    words = tlb.phrase_words(model, ["新しいCPUを"], k=size)
    assert words.queries == ["新しいcpuを"]
    expected = after(plain, ids(["<s>", "新しい", "cpu", "を"]), size)
    assert_close(words.log_probs[0], expected.sort(descending=True).values)
    related = tlb.related_words(model, ["猫"], ["山"])
    assert_close(related.scores[0], after(plain, ids(["<s>", "山", "と"]), size)[ids(["猫"])])


@pytest.mark.one_lens
def test_parts_of_a_text_get_no_word_start_mark_of_their_own():
    pieces = ["<unk>", "▁", "1", ",", "▁,", "▁The", "▁New", "▁York"]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=0))
    core.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    vocabulary = Vocabulary(PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>"), 8)
    found = [vocabulary.inside_text(text) for text in ("The", ",", " New York")]
    assert found == [[5], [3], [6, 7]]


def test_a_phrase_is_shown_in_whole_characters(shared_model):
    assert tlb.phrase_words(shared_model, " café 猫").queries == [" café 猫"]


def test_previous_words(shared_model, oracle, counts):
    table, target = oracle.log_probs(EVERY_TOKEN, "mlp"), counts.texts.index(" York")
    found = tlb.previous_words(shared_model, " York", EVERY_TOKEN, pattern="mlp", k=4)
    assert found.token_ids[0].equal(table[:, target].topk(4).indices)
    joint = table[:, target].exp() * torch.tensor(counts.unigrams)
    found = tlb.previous_words(shared_model, " York", EVERY_TOKEN, pattern="mlp", counts=counts)
    assert_close(found.scores[0], (joint / joint.sum()).log().topk(10).values)


@pytest.mark.parametrize("pattern", [None, "fl"])
def test_phrases_against_the_oracle(shared_model, oracle, pattern):
    phrases = [" New York Zorblatt", [" New"], [5, 17]] * 30
    words = tlb.phrase_words(shared_model, phrases, pattern=pattern, k=4)
    assert words.queries[:2] == [" New York Zorblatt", " New"]
    for ids, found in zip(words.phrase_ids[:3], words.log_probs, strict=False):
        tokens = torch.tensor([0, *ids])
        weights = oracle.weights("fl", tokens) if pattern else torch.ones(len(tokens), 3, 4)
        logits = oracle.logits(tokens[None], weights, keep=True)[0, -1, : zoo.TOKENS].detach()
        assert_close(found, logits.log_softmax(-1).topk(4).values)
    with pytest.raises(tlb.InputError, match="Phrase 2 must have from 1 to 63"):
        tlb.phrase_words(shared_model, [" New", ""])


@pytest.mark.one_lens
@given(length=st.integers(1, 5), data=st.data())
def test_ngram_counts(shared_model, counts, length, data):
    lines = corpus_oracle.encode(shared_model.tokenizer, LINES)
    grams = Counter(tuple(x[i : i + length + 1]) for x in lines for i in range(len(x) - length))
    stems = st.sampled_from(sorted({gram[:-1] for gram in grams} | {(7,) * length}))
    phrases = data.draw(st.lists(stems, min_size=1, unique=True))
    found = phrase_followers(counts, np.array(phrases)).todok().items()
    assert {(*phrases[row], last): n for (row, last), n in found} == {
        gram: n for gram, n in grams.items() if gram[:-1] in phrases
    }


@pytest.mark.one_lens
def test_phrases_are_scored_against_their_own_followers(shared_model, folder_of, oracle, counts):
    result = tlb.evaluate_phrases(shared_model, counts, n_queries=4, top_n=3)
    plain, rows = zoo.load_plain(folder_of("gpt2")), result.per_query.query("pattern != 'unigram'")
    assert list(rows["phrases"].unique()) == ["2 words", "3 words", "1 word in pieces"]
    assert " cats" in set(rows["query"])
    lines = corpus_oracle.encode(shared_model.tokenizer, LINES)
    for row in rows.query("pattern == 'untouched' or reads == 'last token'").itertuples():
        ids = encoded(shared_model, row.query)
        size = len(ids)
        gold = Counter(x[i] for x in lines for i in range(size, len(x)) if x[i - size : i] == ids)
        read = ids if row.reads == "phrase" else ids[-1:]
        lone = row.pattern == "fl"
        scores = oracle.log_probs(torch.tensor(read), "fl")[0] if lone else after(plain, [0, *read])
        ranking = corpus_oracle.ranked(dict(enumerate(scores.tolist())))
        expected = corpus_oracle.average_precision(ranking, corpus_oracle.ranked(gold)[:3])
        assert (row.frequency, row.average_precision) == (gold.total(), pytest.approx(expected))


@pytest.mark.one_lens
def test_the_commands(folder_of, shared_model, capsys):
    def tokens(name, *arguments):
        assert main([name, str(folder_of("gpt2")), *arguments, "--format", "json"]) == 0
        return [[row["token"] for row in json.loads(capsys.readouterr().out)]]

    assert (
        tokens("next", "New York", "--phrases")
        == tlb.phrase_words(shared_model, " New York").tokens
    )
    assert tokens("previous", "York") == tlb.previous_words(shared_model, " York").tokens
    expected = tlb.related_words(shared_model, " York", link=" the").tokens
    assert tokens("related", "York", "--link", "the") == expected
    assert main(["next", str(folder_of("gpt2")), "Zorblatt"]) == 1
    assert "--phrases" in capsys.readouterr().err
