"""Extraction against a careful `run_with_cache`, and the memory of a whole run on much text.

python benchmarks/word_states.py speed MODEL TREEBANK
python benchmarks/word_states.py memory MODEL TRAIN DEV TEST    (Linux)
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import transformers
from measure import best_matrix_rate, describe_machine, seconds
from xopen import xopen

import transformer_lens_bigram as tlb
from transformer_lens_bigram.model.hooking import stopping_after


@torch.no_grad()
def baseline(model, sentences, batch_size):
    """Sorted by length, with a names filter and no unembedding. It neither pools nor saves."""
    names = ["blocks.0.hook_in"] + [f"blocks.{n}.hook_out" for n in range(model.cfg.n_layers)]
    rows = sorted(model.tokenizer([sentence.text for sentence in sentences])["input_ids"], key=len)
    for start in range(0, len(rows), batch_size):
        batch = model.tokenizer.pad(
            {"input_ids": rows[start : start + batch_size]}, return_tensors="pt"
        )
        with stopping_after(model, names[-1]):
            model.run_with_cache(
                batch["input_ids"], attention_mask=batch["attention_mask"], names_filter=names
            )


def speed(name, file):
    describe_machine()
    limit, model = best_matrix_rate(), tlb.load_model(name, device="cpu")
    sentences = tlb.read_treebank(file)
    tlb.word_states(model, sentences[:100], cache=False)  # warms up
    for some in (sentences[:10], sentences[::20], sentences[::2]):
        once = {"repeats": 1 if len(some) > 200 else 2}
        plain = min(seconds(baseline, model, some, size, **once) for size in (16, 64))
        ours = seconds(tlb.word_states, model, some, cache=False, **once)
        tokens = sum(map(len, model.tokenizer([sentence.text for sentence in some])["input_ids"]))
        cfg = model.cfg
        flops = 2 * tokens * cfg.n_layers * cfg.d_model * (4 * cfg.d_model + 2 * cfg.d_mlp)
        print(
            f"{len(some)} sentences: {ours:.1f} s, {plain / ours:.2f}x, "
            f"{flops / ours / limit:.0%} of the best matrix rate"
        )


def memory(name, *files):
    """The whole command on ten copies of each file, with a narrow random model."""
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2}
        config = transformers.BertConfig(vocab_size=len(tokenizer), **sizes)
        for part in (tokenizer, transformers.BertForMaskedLM(config)):
            part.save_pretrained(f"{folder}/narrow")
        command = [Path(sys.executable).with_name("tl-bigram"), "probe", f"{folder}/narrow"]
        for split, file in zip(("train", "dev", "test"), files, strict=True):
            with xopen(file, encoding="utf-8") as text:
                Path(folder, split).write_text(text.read() * 10, "utf-8")
            command += [f"--{split}", f"{folder}/{split}"]
        command += ["--out", f"{folder}/run"]
        peak, start, settings = 0, time.perf_counter(), os.environ | {"TL_BIGRAM_CACHE": folder}
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=settings) as process:
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
                time.sleep(0.05)
        print(
            f"exit {process.returncode} after {time.perf_counter() - start:.0f} s, "
            f"peak {peak * 1024 / 1e9:.2f} GB less the file cache"
        )


if __name__ == "__main__":
    {"speed": speed, "memory": memory}[sys.argv[1]](*sys.argv[2:])
