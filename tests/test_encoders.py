"""Encoders that TransformerLens has no class for, against Hugging Face's own hidden states."""

import shutil

import pytest
import torch
import transformers as hf

import transformer_lens_bigram as tlb
from tests import tree_oracle, zoo
from tests.test_likelihood import TEXTS, assert_same, looped
from tests.test_word_states import SENTENCES
from tests.tree_oracle import assert_close_in_16_bits


def assert_states(model, plain, tokenizer, sentences=SENTENCES, relative=1e-3):
    for sentence, actual in zip(sentences, tlb.word_states(model, sentences), strict=True):
        expected = tree_oracle.word_states(plain.eval(), tokenizer, sentence.text, sentence.words)
        assert_close_in_16_bits(actual, expected, relative)


@pytest.mark.parametrize("family", list(zoo.ENCODERS)[1:])
def test_states_and_scores_are_hugging_faces(folder_of, treebanks, family):
    folder = folder_of(family)
    model, tokenizer = tlb.load_model(folder), hf.AutoTokenizer.from_pretrained(folder)
    assert_states(model, zoo.load_plain(folder), tokenizer, [*SENTENCES, *treebanks[1]])
    assert_same(tlb.score_sentences(model, TEXTS), looped(folder, TEXTS))
    fitting, over = (tlb.Sentence(["!" * n]) for n in (62, 63))
    assert list(tlb.word_states(model, [fitting, over]).skipped) == [1]


@pytest.mark.parametrize("saved_as", [hf.AutoModel, hf.AutoModelForSequenceClassification])
@pytest.mark.parametrize("family", ["bert", "modernbert"])
def test_a_model_with_no_head_is_probed_but_scores_nothing(
    folder_of, treebanks, tmp_path, capfd, family, saved_as
):
    folder = shutil.copytree(folder_of(family), tmp_path / "model")
    (plain := saved_as.from_pretrained(folder_of(family))).save_pretrained(folder)
    tokenizer = hf.AutoTokenizer.from_pretrained(folder)
    capfd.readouterr()
    model = tlb.load_model(folder)
    assert "weights of" not in (printed := capfd.readouterr().err) and "REPORT" not in printed
    for one in (model, tlb.load_model(plain)):
        assert_states(one, plain, tokenizer)
    tlb.train_probes(model, treebanks[1], treebanks[1], layers=1).save(tmp_path)
    assert tlb.load_probes(tmp_path, tlb.load_model(folder)).layers == [1]
    with pytest.raises(tlb.InputError, match="other weights"):
        tlb.load_probes(tmp_path, tlb.load_model(folder_of(family, 1)))
    for call in (lambda: tlb.score_sentences(model, TEXTS), lambda: tlb.evaluate_agreement(model)):
        with pytest.raises(tlb.InputError, match="no language-model head"):
            call()


@pytest.mark.parametrize("saved_as", [hf.T5ForConditionalGeneration, hf.T5EncoderModel])
def test_the_encoder_of_t5(folder_of, tmp_path, saved_as):
    folder = shutil.copytree(folder_of("t5"), tmp_path / "model")
    saved_as.from_pretrained(folder_of("t5")).save_pretrained(folder)
    ids = hf.AutoTokenizer.from_pretrained(folder).convert_tokens_to_ids(["▁世界", "</s>"])
    expected = tree_oracle.hidden_states(hf.T5EncoderModel.from_pretrained(folder), ids)[:, :1]
    assert_close_in_16_bits(tlb.word_states(tlb.load_model(folder), [["世界"]])[0], expected)


@pytest.mark.parametrize("family", ["distilbert", "albert", "flaubert"])
def test_hooks_act_on_the_states_and_carry_gradients(folder_of, family):
    model, plain = tlb.load_model(folder_of(family)), zoo.load_plain(folder_of(family))
    tokens = model.to_tokens("the cat")
    before = tlb.word_states(model, ["the cat"])[0]
    with model.hooks([("blocks.1.hook_resid_post", lambda stream, hook: stream * 2)]):
        after = tlb.word_states(model, ["the cat"])[0]
    assert after[:2].equal(before[:2]) and not after[3].allclose(before[3], atol=1e-2)
    assert_close_in_16_bits(after[2], 2 * before[2])

    seen = []
    with model.hooks(bwd_hooks=[("blocks.1.hook_resid_pre", lambda g, hook: seen.append(g))]):
        model(tokens)[0, 1, 5].backward()
    output = plain(tokens, output_hidden_states=True)
    (expected,) = torch.autograd.grad(output.logits[0, 1, 5], output.hidden_states[1])
    torch.testing.assert_close(seen[0], expected)


def test_a_japanese_model_with_mecab(tmp_path):
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "猫", "が", "学", "##校", "に", "行く"]
    (tmp_path / "vocab.txt").write_text("\n".join(pieces), "utf-8")
    mecab = {"word_tokenizer_type": "mecab", "mecab_kwargs": {"mecab_dic": "unidic_lite"}}
    hf.BertJapaneseTokenizer(str(tmp_path / "vocab.txt"), **mecab).save_pretrained(tmp_path)
    spans = [(0, 1), (1, 2), (2, 4), (4, 5), (5, 7)]
    sentence = tlb.Sentence(["猫", "が", "学校", "に", "行く"], text="猫が学校に行く", spans=spans)
    for kind in (hf.AutoModelForMaskedLM, hf.AutoModel):
        plain = zoo.randomise(kind.from_config(zoo.ENCODERS["bert"]()), 0, gates=False)
        plain.save_pretrained(tmp_path)
        tokens = tree_oracle.hidden_states(plain, [2, 5, 6, 7, 8, 9, 10, 3])
        expected = torch.stack([tokens[:, ids].mean(1) for ids in ([1], [2], [3, 4], [5], [6])], 1)
        assert_close_in_16_bits(tlb.word_states(tlb.load_model(tmp_path), [sentence])[0], expected)


def test_a_saved_classifier_does_not_predict_through_its_tied_embeddings(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("gpt2"), tmp_path / "model")
    hf.GPT2ForSequenceClassification.from_pretrained(folder_of("gpt2")).save_pretrained(folder)
    with pytest.raises(tlb.InputError, match="no language-model head"):
        tlb.score_sentences(tlb.load_model(folder), TEXTS)


@pytest.mark.parametrize("family", ["t5", "xlm-r"])
def test_an_outlier_in_half_precision_does_not_make_an_encoder_causal(folder_of, family):
    plain = hf.AutoModel.from_pretrained(folder_of(family), dtype=torch.bfloat16)
    plain.get_input_embeddings().weight.data[:, 0] = 1e4
    model = tlb.load_model(plain)
    assert model.to_tokens("の")[0, -1] == model.tokenizer.eos_token_id


def test_a_model_that_shortens_its_text_is_refused(folder_of):
    sizes = {"d_model": 16, "n_head": 2, "d_head": 8, "d_inner": 16, "block_sizes": [1, 1]}
    funnel = hf.FunnelModel(hf.FunnelConfig(vocab_size=zoo.ROWS, **sizes))
    with pytest.raises(tlb.InputError, match="built like BERT"):
        tlb.load_model(funnel, tokenizer=False)


@pytest.mark.pretrained
@pytest.mark.one_lens
@pytest.mark.parametrize(
    ("name", "masked"),
    [
        ("distilbert/distilbert-base-uncased", True),
        ("FacebookAI/xlm-roberta-base", True),
        ("answerdotai/ModernBERT-base", True),
        ("sentence-transformers/all-MiniLM-L6-v2", False),
        ("google-t5/t5-small", False),
    ],
)
def test_real_encoders(name, masked):
    model, tokenizer = tlb.load_model(name), hf.AutoTokenizer.from_pretrained(name)
    plain = (hf.T5EncoderModel if "t5" in name else hf.AutoModel).from_pretrained(name)
    sentences = [
        tlb.Sentence(text.split()) for text in ("Birds sing", "The old wall cracked twice")
    ]
    assert_states(model, plain, tokenizer, sentences, relative=2e-3)
    if masked:
        assert_same(tlb.score_sentences(model, ["Owls knit."]), looped(name, ["Owls knit."]))
