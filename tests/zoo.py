"""Tiny random models, saved to folders, and every way to load them into TransformerLens."""

import dataclasses
import io
import itertools
import json
import string
from importlib.metadata import version

import sentencepiece
import torch
import transformers as hf
from sentencepiece import sentencepiece_model_pb2
from tokenizers import ByteLevelBPETokenizer

LENS = tuple(int(part) for part in version("transformer_lens").split(".")[:2])
CLASSES = [
    kind for kind, there in {"hooked": LENS < (4, 0), "bridge": LENS >= (3, 9)}.items() if there
]
STEPS = ("fold_ln", "center_writing_weights", "center_unembed", "fold_value_biases")
RAW = dict.fromkeys(STEPS, False)
COMBINATIONS = [
    dict(zip(STEPS, on, strict=True)) for on in itertools.product([False, True], repeat=4)
]

TOKENS, ROWS, LAYERS, HEADS, WIDTH = 300, 304, 3, 4, 32
WORDS = ["New", "York", "null", "NA", "high", "the", "cat", "<script>"]

_COMMON = {"vocab_size": ROWS, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
_STANDARD = _COMMON | {
    "hidden_size": WIDTH,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "max_position_embeddings": 64,
}
_MLP = _STANDARD | {"intermediate_size": 48}
_GROUPED = _MLP | {"num_key_value_heads": 2}
_GPT = _COMMON | {"n_embd": WIDTH, "n_layer": LAYERS, "n_head": HEADS, "n_positions": 64}

CONFIGS = {
    "gpt2": lambda: hf.GPT2Config(**_GPT, n_ctx=64),
    "gptj": lambda: hf.GPTJConfig(**_GPT, rotary_dim=4),
    "neo": lambda: hf.GPTNeoConfig(
        **_COMMON,
        hidden_size=WIDTH,
        num_layers=LAYERS,
        num_heads=HEADS,
        max_position_embeddings=64,
        attention_types=[[["global", "local", "global"], 1]],
        window_size=8,
    ),
    "neox": lambda: hf.GPTNeoXConfig(**_MLP),
    "opt": lambda: hf.OPTConfig(**_STANDARD, ffn_dim=48, word_embed_proj_dim=WIDTH),
    "bloom": lambda: hf.BloomConfig(**_COMMON, hidden_size=WIDTH, n_layer=LAYERS, n_head=HEADS),
    "gemma2": lambda: hf.Gemma2Config(
        **_GROUPED, head_dim=8, query_pre_attn_scalar=8, final_logit_softcapping=5.0
    ),
    "qwen2": lambda: hf.Qwen2Config(**_GROUPED),
    "qwen3": lambda: hf.Qwen3Config(**_GROUPED, head_dim=16),
    "olmo2": lambda: hf.Olmo2Config(**_GROUPED),
    "mixtral": lambda: hf.MixtralConfig(**_GROUPED, num_local_experts=4, num_experts_per_tok=2),
}

# Each of these shows one fault, on the versions that have it.
SPECIAL_CASES = {
    "granite": lambda: hf.GraniteConfig(**_GROUPED, residual_multiplier=0.3),
    "clipping": lambda: hf.OlmoConfig(**_GROUPED, clip_qkv=2.5),
    "cohere": lambda: hf.CohereConfig(**_GROUPED),
    "gains by head": lambda: hf.CohereConfig(**_GROUPED, use_qk_norm=True),
    "nemotron": lambda: hf.NemotronConfig(**_GROUPED, head_dim=8),
    "mamba": lambda: hf.MambaConfig(**_COMMON, hidden_size=WIDTH, num_hidden_layers=2),
    "both ways": lambda: hf.Gemma3TextConfig(
        **_GROUPED, head_dim=8, use_bidirectional_attention=True
    ),
    "multimodal": lambda: hf.Gemma3Config(
        text_config=_GROUPED | {"head_dim": 8},
        vision_config={"hidden_size": 12, "intermediate_size": 8, "num_hidden_layers": 1},
        image_token_index=ROWS - 1,
    ),
    "gemma4": lambda: hf.Gemma4TextConfig(
        **_GROUPED, head_dim=8, global_head_dim=8, vocab_size_per_layer_input=ROWS
    ),
    "qwen3.5": lambda: hf.Qwen3_5TextConfig(
        **_GROUPED | {"num_hidden_layers": 4},
        head_dim=8,
        linear_key_head_dim=8,
        linear_value_head_dim=8,
    ),
}


_FROM_2 = _MLP | {"pad_token_id": 1, "max_position_embeddings": 66}
# TransformerLens has a class for the first two at most.
ENCODERS = {
    "bert": lambda: hf.BertConfig(**_MLP),
    "roberta": lambda: hf.RobertaConfig(**_FROM_2),
    "xlm-r": lambda: hf.XLMRobertaConfig(**_FROM_2),
    "camembert": lambda: hf.CamembertConfig(**_FROM_2),
    "distilbert": lambda: hf.DistilBertConfig(**_STANDARD, hidden_dim=48),
    "modernbert": lambda: hf.ModernBertConfig(
        **_MLP, cls_token_id=2, sep_token_id=3, local_attention=8, global_attn_every_n_layers=2
    ),
    "deberta": lambda: hf.DebertaV2Config(
        **_MLP, relative_attention=True, pos_att_type=["c2p", "p2c"], conv_kernel_size=3
    ),
    "electra": lambda: hf.ElectraConfig(**_MLP, embedding_size=16),
    "albert": lambda: hf.AlbertConfig(**_MLP, embedding_size=16),
    "flaubert": lambda: hf.FlaubertConfig(
        **_COMMON,
        pad_index=0,
        emb_dim=WIDTH,
        n_layers=LAYERS,
        n_heads=HEADS,
        max_position_embeddings=64,
    ),
    "convbert": lambda: hf.ConvBertConfig(**_MLP, embedding_size=WIDTH),  # it reads its padding
}


def randomise(model, seed, gates=True):
    """Default initialisation has zero biases and unit gains, which hide every folding fault."""
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            noise = torch.randn(parameter.shape, generator=generator)
            if parameter.ndim == 1:
                gain = name.endswith("weight") and "Gemma" not in type(model).__name__
                parameter.copy_(0.3 * noise + gain)
            else:
                parameter.copy_(noise * (0.5 if len(parameter) == ROWS else 0.2) + 0.01)
        if gates:
            _open_some_gates(model)
    return model.eval()


def _open_some_gates(model):
    """Random keys never favour their own token, so make one head's keys resemble its queries."""
    found = {}
    for name, parameter in model.named_parameters():
        if ".0." in name and name.endswith("weight"):
            found[name.split(".")[-2]] = parameter
    if "c_attn" in found:
        query, key, _ = found["c_attn"].T.view(3, HEADS, -1, WIDTH)
    elif "query_key_value" in found:
        query, key, _ = found["query_key_value"].view(HEADS, 3, -1, WIDTH).unbind(1)
    else:
        query = found["q_proj"].view(HEADS, -1, WIDTH)
        key = found["k_proj"].view(-1, *query.shape[1:])
    query[0] *= 2
    key[0] = 0.3 * key[0] + query[0]


def save_byte_tokenizer(folder):
    trained = ByteLevelBPETokenizer()
    text = [f"{word} {word}" for word in WORDS] * 5 + [
        "the quick brown fox jumps over lazy dogs"
    ] * 3
    trained.train_from_iterator(text, TOKENS, special_tokens=["<|endoftext|>"], show_progress=False)
    assert trained.get_vocab_size() == TOKENS
    trained.save_model(str(folder))
    hf.GPT2TokenizerFast.from_pretrained(folder).save_pretrained(folder)


def save_model(folder, architecture, seed=0):
    folder.mkdir(exist_ok=True)
    save_byte_tokenizer(folder)
    model = hf.AutoModelForCausalLM.from_config((CONFIGS | SPECIAL_CASES)[architecture]())
    randomise(model, seed, gates=architecture in CONFIGS).save_pretrained(folder)
    return folder


def save_japanese_model(folder):
    """A GPT-2 laid out like rinna's: a T5 tokenizer over a lower-case SentencePiece model."""
    trained = io.BytesIO()  # for its NFKC table; the pieces are set below
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["a b c"]), model_writer=trained, vocab_size=7, minloglevel=2
    )
    proto = sentencepiece_model_pb2.ModelProto.FromString(trained.getvalue())
    kinds = proto.SentencePiece
    del proto.pieces[:]
    proto.pieces.add(piece="<unk>", type=kinds.UNKNOWN)
    for mark in ("<s>", "</s>", "<pad>"):
        proto.pieces.add(piece=mark, type=kinds.CONTROL)
    words = "▁ 世界 ▁世界 ▁本 新しい 学校 電車 cpu 買う 見る 探す 世 界 猫 本 山 の と を が も 。"
    for piece in words.split():
        proto.pieces.add(piece=piece, score=-3)
    (folder / "spiece.model").write_bytes(proto.SerializeToString())
    settings = {"tokenizer_class": "T5Tokenizer", "do_lower_case": True, "extra_ids": 0}
    marks = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>", "pad_token": "<pad>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | marks))
    config = hf.GPT2Config(**_GPT | {"vocab_size": 64}, n_ctx=64)
    randomise(hf.GPT2LMHeadModel(config), 0).save_pretrained(folder)
    return folder


def save_t5_model(folder):
    save_japanese_model(folder)
    config = hf.T5Config(
        vocab_size=64, d_model=WIDTH, d_kv=8, d_ff=48, num_layers=LAYERS, num_heads=HEADS
    )
    randomise(hf.T5ForConditionalGeneration(config), 0, gates=False).save_pretrained(folder)
    return folder


def save_masked_model(folder, architecture, seed=0):
    config = ENCODERS[architecture]()
    if config.pad_token_id == 1:
        trained = ByteLevelBPETokenizer()
        marks = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
        trained.train_from_iterator(WORDS * 5, 280, special_tokens=marks, show_progress=False)
        trained.save_model(str(folder))
        hf.RobertaTokenizerFast.from_pretrained(folder).save_pretrained(folder)
    else:
        chars = string.ascii_letters + string.digits
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS, *string.punctuation]
        pieces += [*chars, *(f"##{char}" for char in chars), *"猫が鳴く。"]
        (folder / "vocab.txt").write_text("\n".join(pieces), "utf-8")
        hf.BertTokenizerFast.from_pretrained(folder, do_lower_case=False).save_pretrained(folder)
    randomise(hf.AutoModelForMaskedLM.from_config(config), seed, False).save_pretrained(folder)
    return folder


def save(folder, architecture, seed=0):
    if architecture in ("japanese", "t5"):
        return (save_t5_model if architecture == "t5" else save_japanese_model)(folder)
    return (save_masked_model if architecture in ENCODERS else save_model)(
        folder, architecture, seed
    )


def is_masked(source):
    saved_as = hf.AutoConfig.from_pretrained(source).architectures[0]
    return "MaskedLM" in saved_as or "Flaubert" in saved_as


def load_plain(source, dtype=torch.float32):
    loader = hf.AutoModelForMaskedLM if is_masked(source) else hf.AutoModelForCausalLM
    model = loader.from_pretrained(source, dtype=dtype, attn_implementation="eager")
    model.config._experts_implementation = "eager"  # the grouped product has no float64
    return model.eval()


def load_lens(source, kind, **steps):
    """Load as a user would, without our loader. No `steps` means no processing."""
    steps = RAW | steps
    if kind == "hooked":
        return _load_hooked(str(source), steps)
    from transformer_lens.model_bridge import TransformerBridge

    model = TransformerBridge.boot_transformers(str(source), device="cpu")
    if any(steps.values()):
        model.enable_compatibility_mode(disable_warnings=True, **steps)
    return model


def lacks(architecture, kind):
    """Whether this version's class has no such architecture, or miscomputes it."""
    if architecture == "roberta":
        return kind is not None and LENS < (4, 0)
    return (architecture, kind) == ("olmo2", "hooked")


def _load_hooked(source, steps):
    """`from_pretrained`, step by step, since it takes only the names on its list."""
    from transformer_lens import HookedTransformer
    from transformer_lens import loading_from_pretrained as loading

    plain = load_plain(source)
    kind = type(plain).__name__
    if kind == "BertForMaskedLM":
        return _load_encoder(source, loading)
    if kind in ("Gemma2ForCausalLM", "LlamaForCausalLM"):
        cfg = _by_hand(plain.config, loading, source, steps["fold_ln"])
    else:
        cfg = loading.get_pretrained_model_config(source, fold_ln=steps["fold_ln"], device="cpu")
    if kind == "Gemma2ForCausalLM":
        steps = steps | {"center_unembed": False}  # as from_pretrained does, for the soft cap
    model = HookedTransformer(cfg, hf.AutoTokenizer.from_pretrained(source))
    model.load_and_process_state_dict(loading.get_pretrained_state_dict(".", cfg, plain), **steps)
    return model


def _load_encoder(source, loading):
    from transformer_lens import HookedEncoder

    cfg = loading.get_pretrained_model_config(source, fold_ln=False, device="cpu")
    whole = hf.BertForPreTraining.from_pretrained(source)
    model = HookedEncoder(cfg, hf.AutoTokenizer.from_pretrained(source))
    model.load_state_dict(loading.get_pretrained_state_dict(".", cfg, whole), strict=False)
    return model


def _by_hand(config, loading, source, fold_ln):
    """TransformerLens fixes these configurations by the model's name."""
    gemma = config.model_type == "gemma2"
    name = "google/gemma-2-2b" if gemma else "meta-llama/Llama-3.2-1B"
    template = loading.get_pretrained_model_config(name, fold_ln=fold_ln, device="cpu")
    d_head, layers = config.head_dim, config.num_hidden_layers
    special = (
        {
            "output_logits_soft_cap": config.final_logit_softcapping,
            "attn_types": ["global"] * layers,
        }
        if gemma
        else {"use_NTK_by_parts_rope": False, "rotary_base": 100000}
    )
    return dataclasses.replace(
        template,
        model_name=source.rpartition("/")[2],
        tokenizer_name=source,
        d_model=config.hidden_size,
        d_mlp=config.intermediate_size,
        d_head=d_head,
        rotary_dim=d_head,
        attn_scale=d_head**0.5,
        n_layers=layers,
        n_heads=config.num_attention_heads,
        n_key_value_heads=config.num_key_value_heads,
        n_ctx=64,
        d_vocab=config.vocab_size,
        d_vocab_out=config.vocab_size,
        eps=config.rms_norm_eps,
        **special,
    )
