"""What .ci/installed runs, in a folder of its own and an environment with no extras."""

import contextlib
import io
import subprocess
import sys
from pathlib import Path

import corpus_oracle
import tree_oracle
import zoo

import transformer_lens_bigram as tlb
from transformer_lens_bigram.cli.main import main

assert Path(tlb.__file__).is_relative_to(sys.prefix)
zoo.save_model(Path("model"), "gpt2")
Path("corpus.txt").write_text("\n".join(corpus_oracle.sample_lines()))
Path("trees.conllu").write_text(tree_oracle.conllu(24, 0))

sets = [f"--{split}=trees.conllu" for split in ("train", "dev", "test")]
assert main(["evaluate", "model", "corpus.txt", "--save", "results"]) == 0
assert main(["probe", "model", *sets, "--out", "results"]) == 0
subprocess.run([Path(sys.executable).with_name("tl-bigram"), "report", "results"], check=True)
page = Path("results/report.html").read_text("utf-8")
assert 'id="next"' in page and 'id="probing"' in page and "<svg" in page

for extra, command in {
    "parse": "parse en_core_web_sm corpus.txt --out treebank",
    "japanese": "count model corpus.txt --out counts --segment fugashi",
    "cluster": "count model corpus.txt --out counts --cluster scheduler.json",
    "wordnet": "evaluate model corpus.txt --lexicon oewn:2024",
}.items():
    with contextlib.redirect_stderr(io.StringIO()) as said:
        assert main(command.split()) == 1
    assert f"pip install '.[{extra}]'" in said.getvalue(), said.getvalue()
print("The installed package works.")
