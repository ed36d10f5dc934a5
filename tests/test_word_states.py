"""Word states against Hugging Face's own, on every class, and the cache that keeps them."""

import shutil

import pytest
import torch
import transformers as hf

import transformer_lens_bigram as tlb
from tests import tree_oracle, zoo
from tests.checks import hook_count
from tests.tree_oracle import assert_close_in_16_bits
from transformer_lens_bigram.probing.states.cache_files import CacheFile

KILN = tlb.Sentence(
    ["The", "kiln", "'s", "10 000", "tiles", "cracked", "."],
    text="The kiln's 10 000 tiles cracked.",
    spans=[(0, 3), (4, 8), (8, 10), (11, 17), (18, 23), (24, 31), (31, 32)],
)
SENTENCES = [KILN, *map(tlb.Sentence, (["Bees", "hum"], ["A", "yak", "ate", "🥬", "."], ["cat"]))]


def assert_as_hugging_face(model, source, sentences=SENTENCES, relative=1e-3, **options):
    plain, tokenizer = zoo.load_plain(source), hf.AutoTokenizer.from_pretrained(source)
    states = tlb.word_states(model, sentences, cache=False, **options)
    for sentence, actual in zip(sentences, states, strict=True):
        expected = tree_oracle.word_states(
            plain, tokenizer, sentence.text, sentence.words, **options
        )
        assert_close_in_16_bits(actual, expected, relative)


@pytest.fixture
def extracted(monkeypatch):
    """The sentences that went through the model."""
    seen, original = [], CacheFile.extract

    def counting(part, *rest):
        seen.extend(part.tokens)
        return original(part, *rest)

    monkeypatch.setattr(CacheFile, "extract", counting)
    return seen


@pytest.mark.parametrize("architecture", [*zoo.CONFIGS, "bert", "roberta"])
def test_states_are_hugging_faces(load, folder_of, architecture):
    model = load(architecture)
    model.tokenizer.padding_side = "left"
    model(torch.tensor([[1, 2]]))  # the libraries add hooks of their own on the first run
    hooks = hook_count(model)
    assert_as_hugging_face(model, folder_of(architecture))
    assert hook_count(model) == hooks


@pytest.mark.parametrize("kernel", ["torch", "onednn"])
@pytest.mark.parametrize("architecture", ["gpt2", "bert"])
def test_many_sentences_on_each_kernel(
    load, folder_of, treebanks, monkeypatch, caplog, architecture, kernel
):
    monkeypatch.setenv("TL_BIGRAM_KERNEL", kernel)
    caplog.set_level("INFO", "transformer_lens_bigram")
    assert_as_hugging_face(load(architecture).train(), folder_of(architecture), treebanks[2])
    assert f"{kernel} kernel" in caplog.text


@pytest.mark.pretrained
@pytest.mark.parametrize("name", ["google-bert/bert-base-cased", "gpt2"])
def test_real_models(name):
    assert_as_hugging_face(tlb.load_model(name), name, relative=2e-3)


def test_without_bos(shared_model, folder_of):
    assert_as_hugging_face(shared_model, folder_of("gpt2"), bos=False)


def test_centred_weights_take_the_mean_from_each_state(load, shared_model):
    raw = tlb.word_states(shared_model, SENTENCES)[0]
    processed = tlb.word_states(load(**dict.fromkeys(zoo.STEPS, True)), SENTENCES)[0]
    assert_close_in_16_bits(processed, raw - raw.mean(-1, keepdim=True), 2e-3)
    folded = tlb.word_states(load(fold_ln=True, fold_value_biases=True), SENTENCES)[0]
    assert_close_in_16_bits(folded, raw, 2e-3)


def test_a_token_that_spans_two_words_goes_to_both(shared_model, caplog):
    states = tlb.word_states(
        shared_model, [tlb.Sentence(["c", "at"], text=" cat", spans=[(1, 2), (2, 4)])]
    )[0]
    assert states[:, 0].equal(states[:, 1])
    assert "50% of the words have just the tokens of the word before" in caplog.text


@pytest.mark.parametrize(
    ("words", "pieces"),
    [
        ("ＣＰＵ を 買う", [["cpu"], ["を"], ["買う"]]),
        ("ＵＳＢ を 抜い た 猫", [["<unk>"], ["を"], ["<unk>"], ["<unk>"], ["猫"]]),
        ("世 界 が 新しい 。", [["世"], ["界"], ["が"], ["新しい"], ["。"]]),
    ],
)
def test_a_tokenizer_with_no_offsets(folder_of, words, pieces):
    import sentencepiece

    folder = folder_of("japanese")
    processor = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    ids = processor.encode(words.lower())
    solid = [n for n, i in enumerate(ids, 1) if processor.id_to_piece(i) != "▁"]
    assert [[processor.id_to_piece(ids[n - 1])] for n in solid] == pieces
    expected = tree_oracle.hidden_states(zoo.load_plain(folder), [1, *ids])[:, solid]
    assert_close_in_16_bits(tlb.word_states(tlb.load_model(folder), [words.split()])[0], expected)


def test_a_special_token_in_a_sentence_is_text(bert):
    spelt = tlb.Sentence(["[SEP]"], text="[ SEP ]", spans=[(0, 7)])
    assert_close_in_16_bits(*tlb.word_states(bert, [["[SEP]"], spelt]))


@pytest.mark.parametrize("architecture", ["bert", "roberta"])
def test_a_sentence_past_the_context_is_skipped(load, architecture, caplog):
    model = load(architecture)
    fitting, over = (tlb.Sentence(["!" * n]) for n in (62, 63))
    states = tlb.word_states(model, [over, fitting])
    assert states[0] is None and states[1].shape == (zoo.LAYERS + 1, 1, zoo.WIDTH)
    assert states.skipped == {0: "its 65 tokens pass the model's context of 64"}
    assert "Skipped 1 of 2" in caplog.text
    swapped = states.subset([1, 0])
    assert swapped[0].equal(states[1]) and list(swapped.skipped) == [1]


def test_a_word_with_no_token_is_named(bert, caplog):
    states = tlb.word_states(bert, [["Tea", "\u200b", "cools"], ["Tea"]])
    assert states[0] is None and states[1].isfinite().all()
    assert '"Tea \\u200b cools": the tokenizer gives the word "\\u200b" no token' in caplog.text


@pytest.mark.parametrize("scale", [1e7, 1e-9])
def test_16_bits_hold_any_size(model, scale):
    plain = tlb.word_states(model, SENTENCES, layers=0)[0]
    with model.hooks([("blocks.0.hook_resid_pre", lambda stream, hook: stream * scale)]):
        assert_close_in_16_bits(tlb.word_states(model, SENTENCES, layers=0)[0], plain * scale, 2e-3)


def test_states_that_are_not_finite_are_refused(model):
    model(torch.tensor([[1, 2]]))
    with model.hooks([("blocks.1.hook_resid_post", lambda stream, hook: stream / 0)]):
        hooks = hook_count(model)
        with pytest.raises(tlb.InputError, match="not finite"):
            tlb.word_states(model, SENTENCES)
        assert hook_count(model) == hooks
    assert model(torch.tensor([[1, 2]])).isfinite().all()


def test_states_are_extracted_once(load, extracted, tmp_path):
    first = tlb.word_states(load(), SENTENCES, cache=tmp_path)
    some = tlb.word_states(load(), SENTENCES, cache=tmp_path, layers=[3, 1])
    assert len(extracted) == len(SENTENCES)
    assert some[0].equal(first[0][[1, 3]])


def test_only_the_layers_asked_for_are_kept(bert, treebanks, tmp_path, caplog):
    tlb.word_states(bert, treebanks[0], cache=tmp_path, layers=2, progress=True)
    needed = sum(map(len, treebanks[0])) * (2 * zoo.WIDTH + 1)
    assert f"need {needed / 1000:.1f}kB in {tmp_path}" in caplog.text
    (tmp_path / "notes.txt").write_text("mine")
    assert needed < tlb.clear_cache(tmp_path) < 1.1 * needed
    assert [file.name for file in tmp_path.rglob("*.*")] == ["notes.txt"]


def test_the_smallest_edit_is_not_served_from_the_cache(model, folder_of, tmp_path):
    before = tlb.word_states(model, [["cat"]], cache=tmp_path, bos=False)[0]
    token = model.tokenizer.encode("cat", add_special_tokens=False)[0]
    model.W_E.data[token, 0] += 1
    assert not tlb.word_states(model, [["cat"]], cache=tmp_path, bos=False)[0].equal(before)


def test_a_damaged_file_is_made_again(bert, tmp_path):
    before = tlb.word_states(bert, SENTENCES, cache=tmp_path)[0]
    (file,) = tmp_path.rglob("*.safetensors")
    whole = file.read_bytes()
    for damaged in (whole[:-100], whole[:-3500] + bytes(200) + whole[-3300:]):
        file.write_bytes(damaged)
        assert tlb.word_states(bert, SENTENCES, cache=tmp_path)[0].equal(before)
        assert file.read_bytes() == whole


def test_too_little_space_is_refused_before_any_work(bert, extracted, monkeypatch, tmp_path):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shutil._ntuple_diskusage(0, 0, 100))
    with pytest.raises(tlb.InputError, match=r"100B free.*--cache"):
        tlb.word_states(bert, SENTENCES, cache=tmp_path)
    assert not extracted


@pytest.mark.parametrize("architecture", ["gpt2", "bert", "gemma2", "neox"])
def test_random_weights_keep_nothing_of_the_trained_ones(folder_of, kind, architecture):
    models = [zoo.load_lens(folder_of(architecture, seed), kind) for seed in (0, 1)]
    trained, untrained = tlb.word_states(models[0], SENTENCES)[0], []
    for model in models:
        with tlb.random_weights(model):
            untrained.append(tlb.word_states(model, SENTENCES, cache=False)[0])
    assert untrained[0].equal(untrained[1])
    assert untrained[0][-1].std(0).min() > 0
    assert tlb.word_states(models[0], SENTENCES, cache=False)[0].equal(trained)


def test_probes_train_and_parse_on_every_class(shared_model, treebanks):
    with torch.inference_mode():
        probes = tlb.train_probes(shared_model, treebanks[1], treebanks[1], layers=1)
    arcs = probes.parse(shared_model, treebanks[1]).to_dataframe().query("gold")
    assert (
        probes.evaluate(shared_model, treebanks[1]).scores["uuas"].item()
        == arcs["predicted"].mean()
        > 0
    )
    assert all(parameter.grad is None for parameter in shared_model.parameters())


def test_an_edit_that_is_not_a_weight_is_not_served_from_the_cache(model, tmp_path):
    before, block = tlb.word_states(model, SENTENCES, cache=tmp_path)[0], model.blocks[1].mlp
    forward = block.forward
    vars(block)["forward"] = lambda stream: forward(stream) * (stream.shape[1] < 12)
    after = tlb.word_states(model, SENTENCES, cache=tmp_path)[0]
    assert not after.equal(before) and after.equal(
        tlb.word_states(model, SENTENCES, cache=False)[0]
    )


def test_a_pretraining_checkpoint_is_read_as_masked(folder_of, tmp_path):
    folder = shutil.copytree(folder_of("bert"), tmp_path / "m")
    config = folder / "config.json"
    config.write_text(config.read_text().replace("BertForMaskedLM", "BertForPreTraining"))
    assert_as_hugging_face(tlb.load_model(folder), folder_of("bert"))
