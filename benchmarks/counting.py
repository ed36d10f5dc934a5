"""Counting against batch tokenisation alone, and its memory as the text grows. Use an idle machine.

python benchmarks/counting.py 'en_wikipedia/enwiki_*.txt.xz' --lexicon wordnet_en/lemmas.txt.xz
"""

import argparse
import lzma
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from measure import describe_machine, medians, seconds
from transformers import AutoTokenizer

import transformer_lens_bigram as tlb
from transformer_lens_bigram.corpus.cooccurrence import count_cooccurrence
from transformer_lens_bigram.corpus.reading.text import TextReader, find_sources
from transformer_lens_bigram.corpus.selection import select_pairs


def tokenise(tokenizer, blocks):
    """The baseline has its lines in memory already, and throws the ids away."""
    for lines in blocks:
        tokenizer.backend_tokenizer.encode_batch_fast(lines, add_special_tokens=False)


def cooccurrence(counts, lexicon):
    queries = tlb.select_queries(counts, lexicon=lexicon)
    count_cooccurrence(counts, select_pairs(counts, lexicon, 1000), queries.token_ids)


def peak_memory(model, sources):
    counts = tlb.count_bigrams(model, sources)
    return repr(counts), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def memory(model, files, copies):
    with tempfile.TemporaryDirectory() as folder:
        for copy in range(copies):
            for file in files:
                own_line = lzma.compress(f"{copy}\n".encode())  # a mere copy would be left out
                Path(folder, f"{copy}-{file.name}").write_bytes(own_line + file.read_bytes())
        with ProcessPoolExecutor(1, get_context("forkserver")) as fresh:
            counted, peak = fresh.submit(peak_memory, model, f"{folder}/*").result()
    print(f"{copies} x the corpus: {counted}; peak {peak:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--lexicon", required=True)
    parser.add_argument("--model", default="gpt2")
    parser.add_argument(
        "--copies", type=int, nargs="*", default=[1, 10], help="for the memory runs"
    )
    args = parser.parse_args()
    describe_machine()
    files, made = find_sources(args.corpus), []
    for copies in args.copies:
        memory(args.model, files, copies)

    tokenizer = AutoTokenizer.from_pretrained(args.model)
    runs = [
        partial(tokenise, tokenizer, list(TextReader().blocks(files))),
        lambda: made.append(tlb.count_bigrams(tokenizer, files)),
    ]
    baseline, counting = medians(runs, rounds=3)
    shared = seconds(cooccurrence, made[0], tlb.read_lexicon(args.lexicon), repeats=1)
    print(f"tokenising {baseline:.1f} s, counting {counting:.1f} s ({counting / baseline:.2f}x)")
    print(f"co-occurrence {shared:.1f} s ({shared / baseline:.2f} of tokenising)")


if __name__ == "__main__":
    main()
