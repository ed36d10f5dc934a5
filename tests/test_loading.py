"""Loading models, and refusing those that the methods do not fit."""

import shutil

import pytest
import torch
import transformers as hf

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, assert_close

needs_bridge = pytest.mark.only_if("bridge" in zoo.CLASSES, "needs the bridge")


@pytest.fixture
def folder(folder_of, tmp_path):
    return shutil.copytree(folder_of("gpt2"), tmp_path / "copy")


@pytest.mark.parametrize("architecture", ["gpt2", "neox", "opt", "qwen3"])
def test_load_model_gives_the_trained_weights_without_dropout(folder_of, oracle_of, architecture):
    model, tokens = tlb.load_model(folder_of(architecture), device="cpu"), EVERY_TOKEN.view(10, 30)
    assert_close(model(tokens), oracle_of(architecture).model(tokens).logits)


def test_a_folder_with_no_tokenizer(folder):
    for file in folder.iterdir():
        if file.name not in ("config.json", "model.safetensors"):
            file.unlink()
    with pytest.raises(tlb.InputError, match="tokenizer"):
        tlb.load_model(folder)


def test_pickled_weights_are_not_loaded(folder, oracle):
    (folder / "model.safetensors").unlink()
    torch.save(oracle.model.state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(tlb.InputError, match="safetensors"):
        tlb.load_model(folder)


def test_a_checkpoint_without_its_head_is_refused(folder, oracle_of):
    oracle_of("neox").model.base_model.save_pretrained(folder)
    with pytest.raises(tlb.InputError, match="would be random"):
        tlb.load_model(folder)


@pytest.mark.parametrize(
    ("options", "message"), [({"dtype": "int8"}, "one of float32"), ({"device": "gpu"}, "Try cpu")]
)
def test_bad_options(folder_of, options, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.load_model(folder_of("gpt2"), **options)


def test_a_plain_hugging_face_model_is_refused(oracle):
    with pytest.raises(tlb.InputError, match=r"not GPT2LMHeadModel.*load_model"):
        tlb.next_words(oracle.model, [1])


@needs_bridge
def test_a_bridged_bert_is_refused(folder):
    config = hf.BertConfig(
        vocab_size=zoo.ROWS, hidden_size=32, num_hidden_layers=2, num_attention_heads=4
    )
    hf.BertForMaskedLM(config).save_pretrained(folder)
    with pytest.raises(tlb.InputError, match="not a causal"):
        tlb.next_words(tlb.load_model(folder), [1])


@pytest.mark.only_if("hooked" in zoo.CLASSES, "needs the hooked classes")
def test_models_built_from_a_config():
    from transformer_lens import HookedEncoder, HookedTransformer, HookedTransformerConfig

    def config(**options):
        sizes = {"n_layers": 2, "d_model": 16, "d_head": 4, "n_ctx": 8, "d_vocab": 50}
        return HookedTransformerConfig(**sizes, act_fn="relu", device="cpu", **options)

    with pytest.raises(tlb.InputError, match="not a causal"):
        tlb.next_words(HookedEncoder(config(attention_dir="bidirectional")), [1])
    toy = HookedTransformer(config(attn_only=True, normalization_type="LNPre"))
    expected = toy.unembed(toy.ln_final(toy.W_E[None]))[0].log_softmax(-1)
    assert_close(tlb.next_log_probs(toy, range(50), pattern="mlp"), expected)
    assert_close(tlb.next_log_probs(toy, range(50), pattern="flqk"), expected)


def test_heads_that_do_not_output_their_values_are_refused(model):
    point = model.hook_dict["blocks.1.attn.hook_z"]
    point.forward = lambda z: z * 0.5  # as an attention sink or an output gate would
    with pytest.raises(tlb.InputError, match="block 1's heads do not output their values"):
        tlb.next_words(model, [1])


def test_context_that_leaks_past_the_hooks_is_refused(model):
    point = model.hook_dict["blocks.1.hook_resid_post"]
    point.forward = lambda resid: resid.cumsum(1)  # as a recurrent layer would
    with pytest.raises(tlb.InputError, match="a way that has no hook"):
        tlb.next_words(model, [1])
