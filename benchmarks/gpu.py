"""The main jobs on a GPU, against plain code.

The models and sentences are random, so it needs no download. With --trial they are tiny, which only
shows that it runs.

python benchmarks/gpu.py [--device cuda] [--trial]
"""

import argparse
import logging
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as hf
from measure import describe_machine
from next_words import K, hand_written_hooks
from probe_speed import baseline_epoch

import transformer_lens_bigram as tlb

TINY = {"num_hidden_layers": 2, "hidden_size": 32, "num_attention_heads": 2, "vocab_size": 400}
PAPER_EPOCHS = 20


def seconds(device, function, *args, warm=True, **kwargs):
    for _ in range(1 + warm):
        start = time.perf_counter()
        function(*args, **kwargs)
        if device != "cpu":
            torch.accelerator.synchronize()
    return time.perf_counter() - start


@contextmanager
def random_model(loader, config, device, dtype="float32"):
    """Through a folder, so that it is of the class that users get."""
    marks = dict(zip(("pad", "unk", "cls", "sep", "mask"), "PUCSM", strict=True))
    words = [*marks.values(), *(f"w{n}" for n in range(config.vocab_size - len(marks) - 1)), "a"]
    core = tokenizers.Tokenizer(
        tokenizers.models.WordLevel(dict(zip(words, range(len(words)), strict=True)), "U")
    )
    core.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    with tempfile.TemporaryDirectory() as folder:
        named = {f"{role}_token": mark for role, mark in marks.items()}
        hf.PreTrainedTokenizerFast(tokenizer_object=core, **named).save_pretrained(folder)
        with torch.device(device):
            loader.from_config(config, dtype=dtype).save_pretrained(folder)
        yield tlb.load_model(folder, device=device, dtype=dtype), Path(folder)


def treebank(count, words, seed=0):
    """Random trees, with lengths like those of the English Web Treebank."""
    random = np.random.default_rng(seed)
    lengths = random.gamma(2, 8, count).clip(2, 150).astype(int)
    return [
        tlb.Sentence(
            [f"w{n}" for n in random.integers(words, size=length)],
            [0, *(int(random.integers(max(1, n - 3), n + 1)) for n in range(1, length))],
        )
        for length in lengths
    ]


def show(job, ours, plain):
    print(f"| {job} | {ours:.3g} s | {plain:.3g} s | {plain / ours:.2f}x |", flush=True)


def next_words(name, model, device):
    every = torch.arange(model.cfg.d_vocab, device=device)
    for described, ids in (("one word", every[99:100]), ("the whole vocabulary", every)):
        plain = min(seconds(device, hand_written_hooks, model, ids, size) for size in (1024, 4096))
        show(
            f"FL, {name}, {described}",
            seconds(device, tlb.next_words, model, ids, "fl", k=K, whole="tokens"),
            plain,
        )


@torch.no_grad()
def plain_states(weights, tokenizer, sentences):
    """Sorted by length, and left on the device."""
    texts, kept = sorted((sentence.text for sentence in sentences), key=len), []
    for start in range(0, len(texts), 256):
        batch = tokenizer(texts[start : start + 256], padding=True, return_tensors="pt")
        states = weights(**batch.to(weights.device), output_hidden_states=True).hidden_states
        kept.append(torch.stack(states).half())


def probing(model, folder, device, count):
    sentences, cache = treebank(count, model.cfg.d_vocab - 6), folder / "states"
    weights = hf.AutoModel.from_pretrained(folder).to(device)
    plain = seconds(device, plain_states, weights, model.tokenizer, sentences)
    ours = seconds(device, tlb.word_states, model, sentences, cache=cache, warm=False)
    show(f"states of {count:,} sentences, saved to disk", ours, plain)
    states = tlb.word_states(model, sentences, cache=cache)
    train, dev = states.subset(range(count * 3 // 4)), states.subset(range(count * 7 // 8, count))
    probes = model.cfg.n_layers + 1
    plain = probes * PAPER_EPOCHS * baseline_epoch(train, probes // 2, device)
    for recipe in ("fast", "paper"):
        ours = seconds(device, tlb.train_probes, model, train, dev, recipe=recipe, warm=False)
        show(f"{probes} probes by the {recipe} recipe", ours, plain)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--trial", action="store_true")
    args = parser.parse_args(argv)
    logging.disable(logging.WARNING)
    describe_machine()
    device, sizes = args.device, TINY if args.trial else {}
    with random_model(hf.AutoModelForCausalLM, hf.GPT2Config(**sizes), device) as (model, _):
        next_words("gpt2's shape", model, device)
    with random_model(hf.AutoModelForMaskedLM, hf.BertConfig(**sizes), device) as (model, folder):
        probing(model, folder, device, 64 if args.trial else 16_600)
    with random_model(hf.AutoModelForCausalLM, hf.LlamaConfig(**sizes), device, "bfloat16") as (
        model,
        _,
    ):
        next_words("a 7B model's shape in bfloat16", model, device)


if __name__ == "__main__":
    main()
