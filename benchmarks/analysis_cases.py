"""More cases for interfaces.py: the real model, explanations, whole runs and other probes."""

import numpy as np
from inputs import PYTHIA, SMOL, saved
from interface_cases import COMMANDS, function

import transformer_lens_bigram as tlb

SIZES = (("100 sentences", 100), ("2,000 sentences", 2000))
SMALL, NARROW = "small BERT", tlb.Recipe(rank=16, most_epochs=2)


def small_probes(i, count, kind="single"):
    return tlb.train_probes(i.bert, i.ewt[1][:count], i.hundred, kind=kind, layers=2, recipe=NARROW)


function("calibrate", "pythia-70m", lambda i: [tlb.load_model(PYTHIA)])
function("calibrate", "SmolLM2", lambda i: [tlb.load_model(SMOL)])
for words in (1, 100):
    named = f"{words} word{'s' * (words > 1)}, pythia-70m"
    function(
        "next_words",
        f"averaged, {named}",
        lambda i, n=words: [i.pythia, range(900, 900 + n)],
        pattern="averaged",
    )
    function(
        "next_words",
        f"whole, {named}",
        lambda i, n=words: [i.pythia, range(900, 900 + n)],
        whole="words",
    )
    function(
        "compare_models",
        f"averaged, {named} twice",
        lambda i: [{"a": i.pythia, "b": tlb.load_model(PYTHIA)}, {}],
        pattern="averaged",
        n_queries=words,
    )
for tokens in (200, 4000):
    function(
        "evaluate_text",
        f"{tokens:,} tokens, pythia-70m",
        lambda i: [i.pythia, i.pythia_counts],
        n_tokens=tokens,
    )
for count in (4, 32):
    function(
        "explain_bigram",
        f"{count} contexts, pythia-70m",
        lambda i: [i.pythia, " young", " man", {"contexts": i.pythia_counts}],
        n_contexts=count,
    )
for count in (1, 3):
    function(
        "track_training",
        f"{count} checkpoints, pythia-70m",
        lambda i, n=count: [dict.fromkeys(range(n), i.pythia), i.pythia_counts],
        n_queries=100,
        n_tokens=500,
    )
for count in (10, 200):
    function(
        "run_evaluation",
        f"{count} queries, pythia-70m",
        lambda i: [i.pythia, i.pythia_counts, i.fresh()],
        n_queries=count,
        only=True,
    )
for count in (5, 40):
    function(
        "run_head_map",
        f"{count} queries, pythia-70m",
        lambda i: [i.pythia, i.pythia_counts, i.fresh()],
        n_queries=count,
        fitted=False,
    )
for named, count in SIZES:
    function(
        "run_probing",
        f"labelled, {named}, {SMALL}",
        lambda i, n=count: [i.bert, i.ewt[1][:n], i.hundred, i.ewt[2][:n], i.fresh()],
        kind="labelled",
        layers=2,
        recipe=NARROW,
    )
    function(
        "run_agreement",
        f"{named}, {SMALL}",
        lambda i, n=count: [i.bert, i.pairs[: n // 2], i.fresh()],
    )
    function(
        "evaluate_transfer",
        f"{named}, {SMALL}",
        lambda i, n=count: [i.bert, {"a": small_probes(i, 100)}, {"b": i.ewt[2][:n]}, {}],
    )
    function(
        "compare_probes",
        f"{named}, {SMALL}",
        lambda i, n=count: [
            small_probes(i, size).evaluate(i.bert, i.ewt[2][:n]) for size in (50, 100)
        ],
    )
    function(
        "evaluate_erasure",
        f"{named}, {SMALL}",
        lambda i, n=count: [i.bert, small_probes(i, 100), i.ewt[1][:n], i.pairs[: n // 10]],
        draws=2,
    )
    function(
        "erase_probe",
        f"{named}, {SMALL}",
        lambda i, n=count: [i.bert, small_probes(i, 100), i.ewt[1][:n]],
    )
    function(
        "load_results",
        f"{named}, {SMALL}",
        lambda i, n=count: [i.saved_results(small_probes(i, 100).evaluate(i.bert, i.ewt[2][:n]))],
    )
    function(
        "segment",
        f"{named}, Japanese",
        lambda i, n=count: [[s.text for s in (i.gsd[2] * 4)[:n]], "fugashi"],
    )
    function("to_latex", f"{count:,} rows", lambda i, n=count: [i.pythia_counts.to_dataframe(n)])
    function(
        "expected_layer",
        f"{count:,} curves",
        lambda i, n=count: [np.random.default_rng(0).random((n, 13))],
    )
for count in (5, 200):
    function(
        "word_surprisals",
        f"{count} sentences, pythia-70m",
        lambda i, n=count: [i.pythia, i.ewt[2][:n]],
    )

COMMANDS += [
    ("next", "1 word of a saved table of 5M rows", lambda i: [i.table_file, "New"]),
    ("next", "1,000 words of that table", lambda i: [i.table_file, "--ids", *range(1000)]),
]


def command(name, described, arguments):
    COMMANDS.append((name, described, arguments))


def checkpoints(i, count):
    (folder := i.fresh()).mkdir()
    for step in range(count):
        (folder / f"step{step}").symlink_to(i.bert_folder)
    return folder


def probes_file(i):
    return saved(small_probes(i, 100), i.fresh())


for tokens in (200, 4000):
    command(
        "text",
        f"{tokens:,} tokens, pythia-70m",
        lambda i, n=tokens: [PYTHIA, i.chapters, f"--tokens={n}"],
    )
for count in (4, 32):
    command(
        "explain",
        f"{count} contexts, pythia-70m",
        lambda i, n=count: [PYTHIA, "young", "man", f"--contexts={n}", "--corpus", i.chapters],
    )
for count in (1, 200):
    command(
        "surprisal",
        f"{count} of EWT's sentences, pythia-70m",
        lambda i, n=count: [PYTHIA, "--treebank", i.written(i.ewt[2][:n])],
    )
for count in (1, 3):
    command(
        "training",
        f"{count} of {SMALL}'s checkpoints",
        lambda i, n=count: [checkpoints(i, n), "--treebank", *[i.hundred_file] * 3],
    )
for named, count in SIZES:
    command(
        "transfer",
        f"{named}, {SMALL}",
        lambda i, n=count: [
            i.bert_folder,
            "--probes",
            "a",
            probes_file(i),
            "--test",
            "b",
            i.written(i.ewt[2][:n]),
        ],
    )
    command(
        "erase",
        f"{named}, {SMALL}",
        lambda i, n=count: [
            i.bert_folder,
            probes_file(i),
            i.written(i.ewt[1][:n]),
            f"-n={n // 25}",
            "--draws=2",
        ],
    )
    command(
        "results",
        f"{named}, {SMALL}",
        lambda i, n=count: [
            i.saved_results(small_probes(i, 100).evaluate(i.bert, i.ewt[2][:n])),
            "--by=relation",
            "--uuas",
        ],
    )
    function(
        "Probes.predict",
        f"{named}, {SMALL}",
        lambda i, n=count: [small_probes(i, 100, "labelled"), i.bert, i.ewt[2][:n]],
        tlb.Probes.predict,
    )
