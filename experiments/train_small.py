"""Train a small GPT-2, laid out like rinna's: by default in about 20 minutes on two cores.

    python -m experiments.train_small 'ja_wikipedia_kyoto/kyoto_*.txt.xz' --out japanese

The first half of each file is for training. The second half goes to OUT/held_back.txt.
"""

import argparse
import glob
import io
import json
import lzma
import time
from pathlib import Path

import sentencepiece
import torch
import transformers
from tqdm.auto import trange

CONTEXT, BATCH = 64, 16


def split_corpus(pattern: str) -> tuple[list[str], list[str]]:
    train, held_back = [], []
    for path in sorted(glob.glob(pattern)):  # noqa: PTH207
        with (lzma.open if path.endswith(".xz") else open)(path, "rt", encoding="utf-8") as file:
            lines = [line.strip() for line in file if line.strip()]
        train += lines[: len(lines) // 2]
        held_back += lines[len(lines) // 2 :]
    seen = set(train)
    return train, [line for line in held_back if line not in seen]


def train_tokenizer(lines: list[str], size: int, folder: Path) -> list[list[int]]:
    """Save a lower-case SentencePiece model as a T5 tokenizer, and return the lines' ids."""
    lines, trained = [line.lower() for line in lines], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=trained,
        vocab_size=size,
        character_coverage=0.999,
        pad_id=0,
        eos_id=1,
        unk_id=2,
        bos_id=-1,
        minloglevel=2,
    )
    (folder / "spiece.model").write_bytes(trained.getvalue())
    settings = {"tokenizer_class": "T5Tokenizer", "do_lower_case": True, "extra_ids": 0}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    processor = sentencepiece.SentencePieceProcessor(model_proto=trained.getvalue())
    return processor.encode(lines, add_eos=True)


def train_model(
    sentences: list[list[int]], size: int, steps: int, width: int, checkpoints: dict[int, Path]
) -> torch.nn.Module:
    stream = torch.tensor([token for sentence in sentences for token in sentence])
    windows = stream[: len(stream) - len(stream) % CONTEXT].view(-1, CONTEXT)
    windows = windows[torch.randperm(len(windows))]
    config = transformers.GPT2Config(
        vocab_size=size,
        n_positions=CONTEXT,
        n_embd=width,
        n_layer=4,
        n_head=4,
        activation_function="gelu",
        bos_token_id=1,
        eos_token_id=1,
        **dict.fromkeys(["resid_pdrop", "embd_pdrop", "attn_pdrop"], 0.0),
    )
    model = transformers.GPT2LMHeadModel(config)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1.5e-3, betas=(0.9, 0.98), fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimiser, steps // 20, steps)
    for step in (bar := trange(steps, mininterval=30)):
        if step in checkpoints:
            model.save_pretrained(checkpoints[step])
        batch = windows[torch.arange(step * BATCH, (step + 1) * BATCH) % len(windows)]
        loss = model(batch, labels=batch).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
        bar.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
    if steps in checkpoints:
        model.save_pretrained(checkpoints[steps])
    return model


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "corpus", help="a glob of plain or .xz files, a sentence or paragraph a line"
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--vocabulary", type=int, default=8000)
    parser.add_argument("--steps", type=int, default=2800)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument(
        "--checkpoints", type=int, nargs="+", default=[], help="the steps to save as OUT/step-N"
    )
    args = parser.parse_args(argv)

    torch.manual_seed(0)
    start = time.perf_counter()
    train, held_back = split_corpus(args.corpus)
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "held_back.txt").write_text("\n".join(held_back) + "\n", encoding="utf-8")
    sentences = train_tokenizer(train, args.vocabulary, args.out)
    checkpoints = {step: args.out / f"step-{step}" for step in args.checkpoints}
    model = train_model(sentences, args.vocabulary, args.steps, args.width, checkpoints)
    model.save_pretrained(args.out)
    print(f"Trained in {(time.perf_counter() - start) / 60:.0f} minutes.")


if __name__ == "__main__":
    main()
