"""Every public function and subcommand: a name, an input, and the way to its call."""

from functools import partial

import torch
from inputs import MEDIUM, SMOL, saved

import transformer_lens_bigram as tlb

FUNCTIONS = []
UNDER_FL = ["next_words", "next_log_probs", "save_table", "context_scores", "previous_words"]
UNDER_FL += ["compare_models", "compare_corpora"]
PAIR, TEN_EWT = [(" United", " States")], "10 x EWT, small BERT"


def function(name, described, arguments, call=None, **options):
    """`arguments` gives the positional ones from the inputs, or those and a dictionary."""
    if name in UNDER_FL:
        options = {"pattern": "fl"} | options

    def prepared(inputs):
        given = list(arguments(inputs))
        more = given.pop() if given and type(given[-1]) is dict else {}
        return partial(call or getattr(tlb, name), *given, **options, **more)

    FUNCTIONS.append((name, described, prepared))


def attached(model, tokens):
    with tlb.attach(model, "fl"), torch.no_grad():
        model(tokens)


def hooked(make):
    return torch.no_grad()(lambda m, tokens: m.run_with_hooks(tokens, fwd_hooks=make(m, tokens)))


def randomised(model):
    with tlb.random_weights(model):
        pass


def table_of(i, k):
    tlb.save_table(i.japanese, path := i.fresh(), k=k)
    return [path]


def csv_of(frame, path):
    tlb.save_csv(frame, path)
    return [path]


def cached(i, sentences):
    tlb.word_states(i.bert, sentences, cache=(folder := i.fresh()))
    return [folder]


def every_table(scores):
    scores.to_dataframe(), scores.curves(), scores.expected_layers(), scores.global_lag()


function("load_model", "SmolLM2, with the imports", lambda i: [SMOL])
function("load_model", "gpt2-medium", lambda i: [MEDIUM])
function("random_weights", "SmolLM2", lambda i: [i.smol], randomised)
function("random_weights", "gpt2-medium", lambda i: [i.medium], randomised)
function("next_words", "1 word", lambda i: [i.smol, " New"])
function("next_words", "1 word, gpt2-medium", lambda i: [i.medium, " New"])
function("next_words", "4,000 words", lambda i: [i.smol, i.words], k=100)
function("next_words", "2,000 words, gpt2-medium", lambda i: [i.medium, range(2000)], k=100)
function("next_log_probs", "1 word", lambda i: [i.smol, " New"])
function("next_log_probs", "2,000 words", lambda i: [i.smol, i.words[:2000]])
function("save_table", "8,000 tokens, Japanese", lambda i: [i.japanese, i.fresh()])
function("save_table", "49,152 tokens", lambda i: [i.smol, i.fresh()])
function("load_table", "8,000 rows", partial(table_of, k=1))
function("load_table", "8M rows", partial(table_of, k=1000))
for name, call in {
    "attach": attached,
    "make_hooks": hooked(lambda model, tokens: tlb.make_hooks(model, "fl", tokens)),
    "zero_heads": hooked(lambda model, tokens: tlb.zero_heads(model, [(0, 1)])),
    "keep_self_value": hooked(lambda model, tokens: tlb.keep_self_value(model)),
}.items():
    for rows, length in ((1, 8), (8, 64)):
        tokens = torch.arange(1000, 1000 + rows * length).view(rows, length)
        function(name, f"a pass of {rows} x {length}", lambda i, t=tokens: [i.smol, t], call)
function("qk_gate", "1 word", lambda i: [i.smol, " New"])
function("qk_gate", "the vocabulary", lambda i: [i.smol, range(49152)])
function("self_similarity", "1 word", lambda i: [i.smol, " New"])
function("self_similarity", "4,000 words", lambda i: [i.smol, i.words])
function("context_words", "1 bigram, 50 candidates", lambda i: [i.smol, PAIR, i.words[:50]])
function("context_words", "1 bigram, every word", lambda i: [i.smol, PAIR])
function("context_scores", "1 x 10", lambda i: [i.smol, PAIR, i.words[:10]])
function(
    "context_scores",
    "500 x 1,000",
    lambda i: [i.smol, [p[:2] for p in i.phrases[:500]], i.words[:1000]],
)
function("previous_words", "50 candidates", lambda i: [i.smol, " York", i.words[:50]])
function("previous_words", "2,000 candidates", lambda i: [i.smol, " York", i.words[:2000]])
function("related_words", "50 candidates", lambda i: [i.smol, " violin", i.words[:50]])
function("related_words", "every word", lambda i: [i.smol, " violin"])
function("phrase_words", "1 phrase", lambda i: [i.smol, " New York"])
function("phrase_words", "1,000 phrases", lambda i: [i.smol, i.phrases])
function("count_bigrams", "100 lines", lambda i: [i.smol, i.lines])
function("count_bigrams", "3.9M words", lambda i: [i.smol, i.novels])
function("count_bigrams", "444,000 lines, Japanese", lambda i: [i.japanese, i.kyoto])
function(
    "count_bigrams", "the same, with fugashi", lambda i: [i.japanese, i.kyoto], segment="fugashi"
)
function("load_counts", "12,000 lines", lambda i: [i.few_counts_file])
function("load_counts", "3.9M words", lambda i: [i.counts_file])
function("read_lexicon", "100 lemmas", lambda i: [i.head_of(i.lemmas, 100)])
function("read_lexicon", "147,000 lemmas", lambda i: [i.lemmas])
function("select_queries", "12,000 lines", lambda i: [i.few_counts])
function("select_queries", "3.9M words", lambda i: [i.counts, {"lexicon": i.lexicon}])
function("evaluate_next_words", "10 queries", lambda i: [i.smol, i.few_counts], n_queries=10)
function("evaluate_next_words", "1,000 queries", lambda i: [i.smol, i.counts])
function("evaluate_next_words", "1,000 queries, Japanese", lambda i: [i.japanese, i.kyoto_counts])
function(
    "evaluate_context_words",
    "3 bigrams",
    lambda i: [i.smol, i.few_counts],
    n_pairs=3,
    n_queries=50,
    min_candidates=5,
    min_sentences=5,
)
function(
    "evaluate_context_words", "1,000 bigrams, Japanese", lambda i: [i.japanese, i.kyoto_counts]
)
function("evaluate_phrases", "10 queries", lambda i: [i.smol, i.few_counts], n_queries=10)
function("evaluate_phrases", "1,000 queries, Japanese", lambda i: [i.japanese, i.kyoto_counts])
function(
    "sweep_evaluations", "1 model, Japanese", lambda i: [i.japanese, {"kyoto": i.kyoto_file}, {}]
)
function(
    "sweep_evaluations",
    "2 models",
    lambda i: [[i.smol, i.medium], {"novel": i.chapters}, {}],
    patterns="fl",
)
function("sample_counts", "48 tokens", lambda i: [i.smol], tokens=48)
function("sample_counts", "6,000 tokens", lambda i: [i.smol], tokens=6000)
function("fit_pattern", "1 step", lambda i: [i.smol, i.counts], steps=1)
function("fit_pattern", "30 steps", lambda i: [i.smol, i.counts], steps=30)
function("fit_pattern", "250 steps, Japanese", lambda i: [i.japanese, i.kyoto_counts])
function(
    "load_pattern",
    "Japanese",
    lambda i: [saved(tlb.fit_pattern(i.japanese, i.kyoto_counts, steps=1), i.fresh())],
)
function("load_pattern", "SmolLM2's", lambda i: [saved(i.pattern, i.fresh())])
function("map_heads", "200 queries, Japanese", lambda i: [i.japanese, i.kyoto_counts])
function("map_heads", "20 queries", lambda i: [i.smol, i.counts], n_queries=20)
function("compare_models", "1 word", lambda i: [[i.smol, i.medium], " New"])
function("compare_models", "1,000 words", lambda i: [[i.smol, i.medium]])
function(
    "compare_corpora",
    "10 queries",
    lambda i: [i.smol, {"a": i.counts, "b": i.few_counts}, {}],
    n_queries=10,
)
function(
    "compare_corpora", "1,000 queries", lambda i: [i.smol, {"a": i.counts, "b": i.few_counts}, {}]
)
function("parse_corpus", "100 lines", lambda i: ["en_core_web_sm", i.lines], filter="none")
function("parse_corpus", "3.9M words", lambda i: ["en_core_web_sm", i.novels], min_share=0)
function("read_treebank", "100 sentences", lambda i: [i.hundred_file])
function("read_treebank", "10 x EWT", lambda i: [i.tenfold_files])
function("write_treebank", "100 sentences", lambda i: [i.hundred, i.fresh()])
function("write_treebank", "10 x EWT's training set", lambda i: [i.tenfold[0], i.fresh()])
function("word_states", "100 sentences", lambda i: [i.smol, i.hundred], cache=False)
function("word_states", "100 sentences, gpt2-medium", lambda i: [i.medium, i.hundred], cache=False)
function("word_states", "543 sentences, Japanese", lambda i: [i.japanese, i.gsd[2]], cache=False)
function("word_states", "10 x EWT's training set, small BERT", lambda i: [i.bert, i.tenfold[0]])
function("train_probes", "100 sentences, 31 layers", lambda i: [i.smol, *[i.hundred_states] * 2])
function("train_probes", TEN_EWT, lambda i: [i.bert, *i.tenfold_states[:2]])
function("sweep_probes", "100 sentences", lambda i: [i.smol, *[i.hundred] * 3], cache=False)
function("sweep_probes", "507 sentences, Japanese", lambda i: [i.japanese, *i.gsd], cache=False)
function("load_probes", "5 of small BERT's", lambda i: [saved(i.tenfold_probes, i.fresh()), i.bert])
function("load_probes", "4 of SmolLM2's", lambda i: [saved(i.hundred_probes, i.fresh()), i.smol])
for name in ("evaluate", "parse", "distances"):
    method = getattr(tlb.Probes, name)
    function(
        f"Probes.{name}",
        "100 sentences' states",
        lambda i: [i.hundred_probes, i.smol, i.hundred_states],
        method,
    )
    function(
        f"Probes.{name}",
        "20,770 sentences' states",
        lambda i: [i.tenfold_probes, i.bert, i.tenfold_states[2]],
        method,
    )
function(
    "Probes.layouts",
    "100 sentences' states",
    lambda i: [i.hundred_probes, i.smol, i.hundred_states],
    tlb.Probes.layouts,
)
function(
    "Probes.layouts",
    "2,077 sentences, small BERT",
    lambda i: [i.tenfold_probes, i.bert, i.ewt[2]],
    tlb.Probes.layouts,
)
function(
    "ProbeEvaluation",
    "its tables, 100 sentences",
    lambda i: [i.tenfold_probes.evaluate(i.bert, i.hundred)],
    every_table,
)
function(
    "ProbeEvaluation", "its tables, 20,770 sentences", lambda i: [i.tenfold_scores], every_table
)
function("score_sentences", "1 sentence", lambda i: [i.smol, i.hundred[:1]])
function("score_sentences", "100 sentences", lambda i: [i.smol, i.hundred])
function("score_sentences", "2,077 sentences, small BERT", lambda i: [i.bert, i.ewt[2]])
function("agreement_pairs", "1,000", lambda i: [])
function("agreement_pairs", "100,000", lambda i: [100_000])
function("read_pairs", "1,000 of BLiMP's", lambda i: [i.blimp_file])
function("read_pairs", "Marvin and Linzen's", lambda i: [i.pair_files])
function("evaluate_agreement", "1 pair", lambda i: [i.smol, i.pairs[:1]])
function("evaluate_agreement", "300 pairs", lambda i: [i.smol, i.pairs[:3000:10]])
function("save_results", "1,000 queries", lambda i: [i.evaluation, i.fresh()])
function("save_results", "20,770 sentences", lambda i: [i.tenfold_scores, i.fresh()])
function("write_report", "10 queries", lambda i: [i.few_report_folder])
function("write_report", "1,000 queries", lambda i: [i.report_folder])
function("save_csv", "100 rows", lambda i: [i.counts.to_dataframe(100), i.fresh()])
function("save_csv", "1M rows", lambda i: [i.counts.to_dataframe(10**6), i.fresh()])
function("load_csv", "100 rows", lambda i: csv_of(i.counts.to_dataframe(100), i.fresh()))
function("load_csv", "1M rows", lambda i: csv_of(i.counts.to_dataframe(10**6), i.fresh()))
function("clear_cache", "100 sentences", lambda i: cached(i, i.hundred))
function("clear_cache", "20,770 sentences", lambda i: cached(i, i.tenfold[2]))


def splits(files):
    return [
        f"--{split}={file}" for split, file in zip(("train", "dev", "test"), files, strict=True)
    ]


COMMANDS = [
    ("next", "1 word", lambda i: [SMOL, "New"]),
    ("next", "4,000 words", lambda i: [SMOL, "--ids", *i.words]),
    ("table", "8,000 tokens, Japanese", lambda i: [i.japanese_folder, "--out", i.fresh()]),
    ("table", "49,152 tokens", lambda i: [SMOL, "--out", i.fresh()]),
    ("table", "50,257 tokens, gpt2-medium", lambda i: [MEDIUM, "--out", i.fresh()]),
    ("context", "1 bigram, Japanese", lambda i: [i.japanese_folder, "京都", "府"]),
    ("context", "1 bigram", lambda i: [SMOL, "United", "States"]),
    ("related", "1 word, Japanese", lambda i: [i.japanese_folder, "天皇"]),
    ("related", "1 word", lambda i: [SMOL, "violin"]),
    ("previous", "1 word, Japanese", lambda i: [i.japanese_folder, "天皇"]),
    ("previous", "1,000 candidates", lambda i: [SMOL, "York", "--corpus", i.counts_file]),
    ("count", "100 lines", lambda i: [SMOL, i.lines, "--out", i.fresh()]),
    ("count", "3.9M words", lambda i: [SMOL, i.novels, "--out", i.fresh()]),
    ("evaluate", "10 queries", lambda i: [SMOL, i.few_counts_file, "--queries=10"]),
    (
        "evaluate",
        "every table, Japanese",
        lambda i: [i.japanese_folder, i.kyoto_file, "--save", i.fresh()],
    ),
    ("fit", "1 step", lambda i: [SMOL, i.counts_file, "--steps=1", "--out", i.fresh()]),
    ("fit", "no corpus, Japanese", lambda i: [i.japanese_folder, "--out", i.fresh()]),
    ("heads", "200 queries, Japanese", lambda i: [i.japanese_folder, i.kyoto_file, "--no-fit"]),
    ("heads", "20 queries", lambda i: [SMOL, i.counts_file, "--no-fit", "--queries=20"]),
    ("compare", "1 word", lambda i: [SMOL, MEDIUM, "--words", "New", "--pattern=fl"]),
    (
        "compare",
        "2 corpora",
        lambda i: [SMOL, "--corpus", i.counts_file, "--corpus", i.few_counts_file],
    ),
    (
        "parse",
        "100 lines",
        lambda i: ["en_core_web_sm", i.lines, "--filter=none", "--out", i.fresh()],
    ),
    (
        "parse",
        "2,000 sentences, Japanese",
        lambda i: [
            "ja_ginza",
            i.head_of(i.kyoto.with_name("kyoto_TTL.txt.xz"), 2000),
            "--filter=none",
            "--out",
            i.fresh(),
        ],
    ),
    (
        "probe",
        "100 sentences",
        lambda i: [SMOL, *splits([i.hundred_file] * 3), "--out", i.fresh(), "--cache", i.fresh()],
    ),
    (
        "probe",
        TEN_EWT,
        lambda i: [
            i.bert_folder,
            *splits(i.tenfold_files),
            "--out",
            i.fresh(),
            "--cache",
            i.fresh(),
        ],
    ),
    ("arcs", "1 sentence", lambda i: [SMOL, saved(i.hundred_probes, i.fresh()), "Owls knit."]),
    (
        "arcs",
        "20,770 sentences, small BERT",
        lambda i: [
            i.bert_folder,
            saved(i.tenfold_probes, i.fresh()),
            "--treebank",
            i.tenfold_files[2],
            "--format=csv",
        ],
    ),
    ("agreement", "4 pairs", lambda i: [SMOL, "-n=4"]),
    (
        "agreement",
        "1,000 pairs with probes, small BERT",
        lambda i: [
            i.bert_folder,
            "--probes",
            saved(i.tenfold_probes, i.fresh()),
            "--out",
            i.fresh(),
        ],
    ),
    ("report", "10 queries", lambda i: [i.few_report_folder]),
    ("report", "1,000 queries", lambda i: [i.report_folder]),
    ("cache", "its size", lambda i: []),
    (
        "cache",
        "clearing 20,770 sentences",
        lambda i: ["--clear", "--cache", *cached(i, i.tenfold[2])],
    ),
]
