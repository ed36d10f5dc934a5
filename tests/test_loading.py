"""Loading models, and refusing those that the methods do not fit."""

import shutil

import pytest
import torch
import transformers as hf

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, assert_close
from transformer_lens_bigram.cli.main import main

needs_bridge = pytest.mark.only_if("bridge" in zoo.CLASSES, "needs the bridge")


@pytest.fixture
def folder(folder_of, tmp_path):
    return shutil.copytree(folder_of("gpt2"), tmp_path / "copy")


@pytest.mark.parametrize("architecture", ["gpt2", "neox", "opt", "qwen3"])
def test_load_model_gives_the_trained_weights_without_dropout(folder_of, oracle_of, architecture):
    model, tokens = tlb.load_model(folder_of(architecture), device="cpu"), EVERY_TOKEN.view(10, 30)
    assert_close(model(tokens), oracle_of(architecture).model(tokens).logits)


def test_a_folder_with_no_tokenizer(folder, folder_of, oracle, corpus, tmp_path, capsys):
    for file in folder.iterdir():
        if file.name not in ("config.json", "model.safetensors"):
            file.unlink()
    with pytest.raises(tlb.InputError, match="tokenizer="):
        tlb.load_model(folder)
    own, expected = folder_of("gpt2"), oracle.log_probs(EVERY_TOKEN, "fl")
    for given in (own, hf.AutoTokenizer.from_pretrained(own)):
        model = tlb.load_model(folder, tokenizer=given)
        assert_close(tlb.next_log_probs(model, EVERY_TOKEN, pattern="fl"), expected)
    ids_only = tlb.load_model(folder, tokenizer=False)
    assert tlb.next_log_probs(ids_only, [1], pattern="fl").shape == (1, zoo.ROWS)
    with pytest.raises(tlb.InputError, match="embeddings for 304"):
        tlb.load_model(folder, tokenizer=folder_of("japanese"))
    out = ["--out", str(tmp_path / "counts")]
    for command, *rest in (
        ["next", "New"],
        ["count", str(corpus), *out],
        ["table", *out[:1], str(tmp_path / "t")],
    ):
        assert main([command, str(folder), *rest, "--tokenizer", str(own)]) == 0
    assert "New" in capsys.readouterr().out


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_pickled_weights_load_but_run_no_code(folder, oracle):
    (folder / "model.safetensors").unlink()
    torch.save(oracle.model.state_dict(), folder / "pytorch_model.bin")
    found = tlb.next_log_probs(tlb.load_model(folder), EVERY_TOKEN, pattern="fl")
    assert_close(found, oracle.log_probs(EVERY_TOKEN, "fl"))
    torch.save({"weight": Planted(folder / "ran")}, folder / "pytorch_model.bin")
    with pytest.raises(tlb.InputError, match="could run code"):
        tlb.load_model(folder)
    assert not (folder / "ran").exists()


def test_missing_weights_are_never_left_random(folder, oracle_of):
    oracle_of("neox").model.base_model.save_pretrained(folder)
    with pytest.raises(tlb.InputError, match="no language-model head"):
        tlb.next_words(tlb.load_model(folder), [1], pattern="fl")
    hf.AutoConfig.from_pretrained(folder, num_hidden_layers=4).save_pretrained(folder)
    with pytest.raises(tlb.InputError, match=r"layers\.3.*would be random"):
        tlb.load_model(folder)


@pytest.mark.parametrize(
    ("options", "message"), [({"dtype": "int3"}, "one of float32"), ({"device": "gpu"}, "Try cpu")]
)
def test_bad_options(folder_of, options, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.load_model(folder_of("gpt2"), **options)


def test_a_plain_hugging_face_model_is_refused(oracle):
    with pytest.raises(tlb.InputError, match=r"not GPT2LMHeadModel.*load_model"):
        tlb.next_words(oracle.model, [1], pattern="fl")


@needs_bridge
def test_a_bridged_bert_is_refused(folder):
    config = hf.BertConfig(
        vocab_size=zoo.ROWS, hidden_size=32, num_hidden_layers=2, num_attention_heads=4
    )
    hf.BertForMaskedLM(config).save_pretrained(folder)
    with pytest.raises(tlb.InputError, match="not a causal"):
        tlb.next_words(tlb.load_model(folder), [1], pattern="fl")


@pytest.mark.only_if("hooked" in zoo.CLASSES, "needs the hooked classes")
def test_models_built_from_a_config():
    from transformer_lens import HookedEncoder, HookedTransformer, HookedTransformerConfig

    def config(**options):
        sizes = {"n_layers": 2, "d_model": 16, "d_head": 4, "n_ctx": 8, "d_vocab": 50}
        return HookedTransformerConfig(**sizes, act_fn="relu", device="cpu", **options)

    with pytest.raises(tlb.InputError, match="not a causal"):
        tlb.next_words(HookedEncoder(config(attention_dir="bidirectional")), [1], pattern="fl")
    toy = HookedTransformer(config(attn_only=True, normalization_type="LNPre"))
    expected = toy.unembed(toy.ln_final(toy.W_E[None]))[0].log_softmax(-1)
    assert_close(tlb.next_log_probs(toy, range(50), pattern="mlp"), expected)
    assert_close(tlb.next_log_probs(toy, range(50), pattern="flqk"), expected)


def test_heads_that_do_not_output_their_values_are_refused(model):
    point = model.hook_dict["blocks.1.attn.hook_z"]
    point.forward = lambda z: z * 0.5  # as an attention sink or an output gate would
    with pytest.raises(tlb.InputError, match="block 1's heads do not output their values"):
        tlb.next_words(model, [1], pattern="fl")


def test_context_that_leaks_past_the_hooks_is_refused(model):
    point = model.hook_dict["blocks.1.hook_resid_post"]
    point.forward = lambda resid: resid.cumsum(1)  # as a recurrent layer would
    with pytest.raises(tlb.InputError, match="a way that has no hook"):
        tlb.next_words(model, [1], pattern="fl")
