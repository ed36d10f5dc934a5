"""What is special, unknown, a line break or a word does not depend on how it is asked."""

import json
import shutil
from collections import Counter

import pytest
import sentencepiece
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from transformer_lens_bigram.corpus.encoding import Encoder
from transformer_lens_bigram.model.checkpoints import load_tokenizer
from transformer_lens_bigram.model.tokens.vocabulary import Vocabulary, vocabulary_of
from transformer_lens_bigram.model.tokens.words import WordForms


def vocabulary(tokenizer):
    return Vocabulary(tokenizer, len(tokenizer))


def with_tokenizer(folder_of, tmp_path, tokenizer):
    """The tiny GPT-2's weights, beside another tokenizer."""
    (folder := tmp_path / "model").mkdir()
    for name in ("config.json", "model.safetensors"):
        shutil.copy(folder_of("gpt2") / name, folder)
    tokenizer.save_pretrained(folder)
    return folder


def counted(tokenizer, tmp_path, text, **options):
    (tmp_path / "text.txt").write_text(text, "utf-8")
    return tlb.count_bigrams(tokenizer, tmp_path / "text.txt", **options)


def word_level(words, **marks):
    core = Tokenizer(models.WordLevel({w: i for i, w in enumerate(words)}, marks.get("unk_token")))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, **marks)


def plain_score(source, ids, size=None):
    with torch.no_grad():
        logits = zoo.load_plain(source)(torch.tensor([ids])).logits[0, :-1, :size]
    return logits.log_softmax(-1)[range(len(ids) - 1), ids[1:]].sum().item()


@pytest.fixture(params=["ours", "the user's"])
def loader(request, kind):
    return tlb.load_model if request.param == "ours" else lambda path: zoo.load_lens(path, kind)


def test_a_causal_model_with_berts_tokenizer_reads_its_cls(folder_of, tmp_path, loader):
    tokenizer = hf.AutoTokenizer.from_pretrained(folder_of("bert"))
    folder = with_tokenizer(folder_of, tmp_path, tokenizer)
    expected = plain_score(folder, tokenizer.encode("the cat")[:-1], len(tokenizer))
    assert tlb.score_sentences(loader(folder), ["the cat"]).item() == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("marks", [{}, {"unk_token": "<unk>"}])
def test_a_model_with_no_bos_reads_none(folder_of, tmp_path, loader, marks):
    tokenizer = word_level(["<unk>", "the", "cat", "sat"], **marks)
    model = loader(folder := with_tokenizer(folder_of, tmp_path, tokenizer))
    with pytest.raises(tlb.InputError, match="bos=False"):
        tlb.score_sentences(model, ["the cat"])
    expected = plain_score(folder, [1, 2], 4)
    found = tlb.phrase_words(model, ["the"], k=9)
    assert found.log_probs[0, found.tokens[0].index("cat")] == pytest.approx(expected, 1e-4)
    assert len(found.tokens[0]) == 4


@pytest.fixture(scope="module")
def routes(folder_of):
    """A compiled tokenizer, one with its own SentencePiece file, and one that runs in Python."""
    bert = hf.AutoTokenizer.from_pretrained(folder_of("bert"))
    bert.add_tokens([AddedToken("<Reserved>", special=True)])
    in_python = hf.BertJapaneseTokenizer(str(folder_of("bert") / "vocab.txt"), do_lower_case=True)
    return [bert, load_tokenizer(folder_of("japanese")), in_python]


@pytest.mark.one_lens
@given(data=st.data(), lowercase=st.booleans(), segment=st.sampled_from(["none", list]))
def test_a_special_token_is_itself_on_every_route(routes, data, lowercase, segment):
    tokenizer = data.draw(st.sampled_from(routes))
    marks = [*tokenizer.all_special_tokens, *{"<Reserved>"} & tokenizer.get_vocab().keys()]
    marks = [mark for mark in marks if mark != tokenizer.unk_token]
    parts = data.draw(st.lists(st.sampled_from([*marks, "猫", "猫が", "。"]), min_size=1))
    encoder = Encoder(Vocabulary(tokenizer, len(tokenizer)), lowercase=lowercase, segment=segment)
    special = set(encoder.special.ids.values()) - {tokenizer.unk_token_id}
    expected = tokenizer.convert_tokens_to_ids([part for part in parts if part in marks])
    assert [i for i in encoder([" ".join(parts)]) if i in special] == expected
    (as_text,) = vocabulary(tokenizer).cutter(literal=True).ids([" ".join(parts)])
    assert special.isdisjoint(as_text)


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_no_pair_holds_a_special_token_of_an_uncased_model(tmp_path):
    assert counted("google-bert/bert-base-uncased", tmp_path, "cat [SEP] dog").matrix.nnz == 0


def saved_again(folder_of, tmp_path, byte_fallback):
    (first := tmp_path / "first").mkdir()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["猫が世界の猫", "世界が猫の世界"]),
        model_prefix=first / "spiece",
        vocab_size=300,
        hard_vocab_limit=False,
        byte_fallback=byte_fallback,
        pad_id=3,
        minloglevel=2,
    )
    shutil.copy(folder_of("japanese") / "tokenizer_config.json", first)
    load_tokenizer(first).save_pretrained(again := tmp_path / "again")
    (again / "spiece.model").unlink(missing_ok=True)
    return first, again


@pytest.mark.one_lens
def test_a_t5_tokenizer_that_was_saved_again(folder_of, tmp_path):
    first, again = saved_again(folder_of, tmp_path, byte_fallback=False)
    expected, found = (counted(one, tmp_path, "猫が鰯の世界") for one in (first, again))
    assert (found.unknown, found.digest) == (1, expected.digest)


@pytest.mark.one_lens
def test_lost_byte_fallback_is_refused_with_a_remedy_that_works(folder_of, tmp_path):
    first, again = saved_again(folder_of, tmp_path, byte_fallback=True)
    with pytest.raises(tlb.InputError, match=r"Copy the original model's spiece\.model"):
        counted(again, tmp_path, "猫が鰯の世界")
    shutil.copy(first / "spiece.model", again)
    assert "<0xE9>" in set(counted(again, tmp_path, "猫が鰯の世界").to_dataframe()["first"])


def test_a_byte_that_breaks_the_line_is_in_no_sampled_pair(folder_of, tmp_path):
    tokenizer = word_level(["<s>", "<0x0A>", "<0x0D>", "a", "b"], bos_token="<s>")
    model = tlb.load_model(with_tokenizer(folder_of, tmp_path, tokenizer))
    pairs = tlb.sample_counts(model, tokens=200).to_dataframe()
    assert {*pairs["first"], *pairs["second"]} == {"a", "b"}


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_words_with_vowel_signs_are_queries(tmp_path):
    counts = counted("FacebookAI/xlm-roberta-base", tmp_path, "घर में पानी है ।")
    assert set(tlb.select_queries(counts).tokens) == {" घर", " में", " पानी", " है"}


@pytest.mark.one_lens
@pytest.mark.pretrained
def test_a_vocabulary_that_marks_ends_gives_whole_words(tmp_path):
    text = "The zorblatting cat saw the zorblatting dog. The new york kilns cool."
    counts = counted("openai-community/openai-gpt", tmp_path, text)
    queries = {token.removesuffix("</w>") for token in tlb.select_queries(counts).tokens}
    assert queries == {"the", "cat", "saw", "dog", "new", "york", "cool"}
    new, york = map(counts.texts.index, ("new</w>", "york</w>"))
    assert counts.forms.joined(new, york) == "new york"
    assert counts.forms.sentence_ends(next(counts.token_blocks())).sum() == 2


MARKINGS = {
    "start": lambda piece, first, last: " " * first + piece,
    "wordpiece": lambda piece, first, last: "##" * (not first) + piece,
    "end": lambda piece, first, last: piece + "</w>" * last,
    "going on": lambda piece, first, last: piece + "@@" * (not last),
}


@pytest.mark.one_lens
@given(
    words=st.lists(st.lists(st.sampled_from(["ka", "मे", "ño"]), min_size=1), min_size=1),
    marking=st.sampled_from(list(MARKINGS)),
)
def test_every_way_of_marking_gives_the_same_words(words, marking):
    mark = MARKINGS[marking]
    texts = sorted({mark(p, a, b) for p in ("ka", "मे", "ño") for a in (0, 1) for b in (0, 1)})
    pieces = [mark(p, i == 0, i == len(word) - 1) for word in words for i, p in enumerate(word)]
    forms, ids = WordForms(texts), list(map(texts.index, pieces))
    assert "".join(map(forms.spelling, ids)).split() == list(map("".join, words))
    assert list(Counter(forms.word_numbers(ids)).values()) == list(map(len, words))
    assert forms.word_mask(None).sum() == 3


def test_bpe_dropout_is_off(folder_of, tmp_path, decoder):
    core = Tokenizer.from_str(decoder.tokenizer.backend_tokenizer.to_str())
    core.model.dropout, core.decoder = 0.5, decoders.ByteLevel()
    tokenizer = hf.PreTrainedTokenizerFast(tokenizer_object=core, bos_token="<|endoftext|>")
    model = tlb.load_model(with_tokenizer(folder_of, tmp_path, tokenizer))
    texts = corpus_oracle.sample_lines(1) * 10
    assert len({tuple(model.tokenizer.encode(text)) for text in texts}) > 1
    torch.testing.assert_close(*(tlb.score_sentences(one, texts) for one in (model, decoder)))


OWN_TOKENIZER = """
from transformers import PreTrainedTokenizer

class Letters(PreTrainedTokenizer):
    def __init__(self, **options):
        self.pieces = ["<s>", *"abcdefghijklmnopqrstuvwxyz "]
        super().__init__(**options | {"bos_token": "<s>"})

    vocab_size = 28
    def get_vocab(self): return {piece: i for i, piece in enumerate(self.pieces)}
    def _tokenize(self, text, **options): return list(text)
    def _convert_token_to_id(self, token): return self.pieces.index(token)
    def _convert_id_to_token(self, index): return self.pieces[index]
"""


def test_a_models_own_tokenizer_is_the_one_used(folder_of, tmp_path, monkeypatch):
    monkeypatch.setattr(hf.dynamic_module_utils, "HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    folder = shutil.copytree(folder_of("gpt2"), tmp_path / "model")
    (folder / "letters.py").write_text(OWN_TOKENIZER)
    (folder / "special_tokens_map.json").unlink(missing_ok=True)
    own = {"tokenizer_class": "Letters", "auto_map": {"AutoTokenizer": ["letters.Letters", None]}}
    (folder / "tokenizer_config.json").write_text(json.dumps(own))
    model = tlb.load_model(folder, trust_remote_code=True)
    assert type(model.tokenizer).__name__ == "Letters"
    assert vocabulary_of(model).inside_text("cab") == [3, 1, 2]


def test_a_text_is_scored_as_it_is_given(decoder, folder_of):
    text = "\u09df e\u0301"  # which NFC would take apart, and put together
    ids = [0, *decoder.tokenizer.encode(text, add_special_tokens=False)]
    expected = plain_score(folder_of("gpt2"), ids, zoo.TOKENS)
    assert tlb.score_sentences(decoder, [text]).item() == pytest.approx(expected, 1e-5)


def unreadable(sentences, every):
    return [
        tlb.Sentence(["ѣ" if i % every == 0 else w for i, w in enumerate(s.words, 1)], s.heads)
        for s in sentences
    ]


@pytest.mark.one_lens
def test_unknown_words_are_in_the_result_or_refused(bert, probes, treebanks, folder_of, tmp_path):
    causal = tlb.load_model(with_tokenizer(folder_of, tmp_path, bert.tokenizer))
    some, many = unreadable(treebanks[2], 5), unreadable(treebanks[2], 2)
    words = [word for sentence in some for word in sentence.words]
    result = probes.evaluate(bert, some)
    assert result.unknown_share == words.count("ѣ") / len(words) > 0.05
    tlb.save_results(result, tmp_path)
    note = f"does not know {result.unknown_share:.1%}"
    assert note in repr(result) and note in tlb.write_report(tmp_path).read_text("utf-8")
    (tmp_path / "corpus.txt").write_text("the ѣ cat ѣ the cat", "utf-8")
    for meaningless in (
        lambda: probes.evaluate(bert, many),
        lambda: tlb.train_probes(bert, many, some),
        lambda: tlb.evaluate_agreement(bert, [("the ѣ", "the ѫ")]),
        lambda: tlb.fit_pattern(causal, tlb.count_bigrams(causal, tmp_path / "corpus.txt"), []),
        lambda: tlb.select_queries(tlb.count_bigrams(bert, tmp_path / "corpus.txt")),
    ):
        with pytest.raises(tlb.InputError, match=r"does not know .* the limit is 25%"):
            meaningless()
