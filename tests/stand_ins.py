"""A folder in which every name that the docs use means something small and local."""

import json
import lzma
import shutil
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pandas as pd
import transformers as hf
from tokenizers import ByteLevelBPETokenizer

import transformer_lens_bigram as tlb
from tests import corpus_oracle, tree_oracle, zoo
from transformer_lens_bigram.treebank.universal import RELEASE

WORDS = [*corpus_oracle.VOCABULARY, "United", "States", "violin", "and", "The"]
LEMMAS = [*WORDS, "New York", "the cat", "high cat", "New cat"]
DECODERS = [
    "gpt2",
    "openai-community/gpt2",
    "openai-community/gpt2-medium",
    "EleutherAI/pythia-70m",
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
]
ENCODERS = ["google-bert/bert-base-cased", "google-bert/bert-large-cased"]


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(lzma.compress(text.encode()) if path.suffix == ".xz" else text.encode())


def _link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)


def _save_decoder(folder):
    folder.mkdir()
    trained = ByteLevelBPETokenizer()
    trained.train_from_iterator([f"{w} {w}" for w in WORDS] * 3, special_tokens=["<|endoftext|>"])
    trained.save_model(str(folder))
    hf.GPT2TokenizerFast.from_pretrained(folder).save_pretrained(folder)
    (config := zoo.CONFIGS["gpt2"]()).vocab_size = trained.get_vocab_size()
    zoo.randomise(hf.GPT2LMHeadModel(config), 0).save_pretrained(folder)


def _data_sets(folder, lines):
    """Laid out as on the hub, where the README lists the configurations."""
    folder.mkdir(parents=True)
    pd.DataFrame({"text": lines}).to_parquet(folder / "train.parquet")
    names = [f"wikitext-{size}-raw-v1" for size in (2, 103)]
    configs = [{"config_name": name, "data_files": "train.parquet"} for name in names]
    _write(folder / "README.md", f"---\n{json.dumps({'configs': configs})}\n---\n")


def _treebanks(folder, cache):
    (downloaded := cache / f"treebanks/UD_English-EWT-r{RELEASE}").mkdir(parents=True)
    with zipfile.ZipFile(downloaded / "archive.zip", "w") as archive:
        for seed, (split, count) in enumerate({"train": 16, "dev": 8, "test": 16}.items()):
            archive.writestr(
                f"UD/en_ewt-ud-{split}.conllu", text := tree_oracle.conllu(count, seed)
            )
            for name in (split, f"en_ewt-ud-{split}"):
                _write(folder / f"{name}.conllu", text)


def build(folder, bert):
    """The folder's `cache` is to be the cache folder."""
    _save_decoder(folder / "decoder")
    for name in (*DECODERS, *ENCODERS):
        _link(folder / name, bert if name in ENCODERS else folder / "decoder")
    _link(folder / "checkpoints/checkpoint-500", folder / "decoder")
    _treebanks(folder, folder / "cache")

    clauses = [pair.good for pair in tlb.agreement_pairs(24)]
    english, novels = (corpus_oracle.sample_lines(300, seed) for seed in (0, 1))
    for name in (
        "corpus/a.txt",
        "corpus.txt",
        "wikipedia/a.txt.xz",
        "en_wikipedia/enwiki_00.txt.xz",
    ):
        _write(folder / name, "\n".join(english + clauses))
    for name in ("en_novels_eltec/novels_00.txt.xz", "ja_wikipedia_kyoto/kyoto_0.txt.xz"):
        _write(folder / name, "\n".join(novels))
    _data_sets(folder / "Salesforce/wikitext", english[:100] + clauses)
    for name in (
        "words.txt",
        "oewn:2024",
        "wordnet_en/lemmas.txt.xz",
        "wordnet_ja_standin/wn-wikt-jpn.tab",
    ):
        _write(folder / name, "\n".join(LEMMAS))
    pair = {"sentence_good": "The cat saw.", "sentence_bad": "The cat see."}
    _write(folder / "blimp/distractor_agreement_relational_noun.jsonl", json.dumps(pair))
    if small := find_spec("en_core_web_sm"):
        _link(folder / "en_core_web_lg", next(Path(small.origin).parent.glob("en_core_web_sm-*")))

    # What one page makes and another uses.
    for name, text in {
        "wikipedia": "corpus",
        "wikitext": "corpus",
        "novels": "en_novels_eltec",
    }.items():
        tlb.count_bigrams(folder / "gpt2", folder / text).save(folder / f"{name}.counts")
    return folder


def copy(folder, to):
    return shutil.copytree(folder, to, symlinks=True)
