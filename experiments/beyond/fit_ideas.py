"""What limits the fits, for the first run, on the queries after those that results report."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

import transformer_lens_bigram as tlb
from experiments.study import Study, load_model

REPORTED, TOP = 1000, 10


def favouring_top_ranks(counts: tlb.BigramCounts) -> tlb.BigramCounts:
    """The same totals, with each token's 20 commonest followers weighted four times."""
    matrix = counts.matrix.astype(float)
    for start, stop in zip(matrix.indptr, matrix.indptr[1:], strict=False):
        row = matrix.data[start:stop]
        total = row.sum()
        row[np.argsort(-row)[: 2 * TOP]] *= 4
        row *= total / max(row.sum(), 1)
    return replace(counts, matrix=matrix)


def precision(scores: np.ndarray, followers: sparse.csr_matrix) -> float:
    gold = np.argsort(-followers.toarray(), kind="stable")[:, :TOP]
    ranks = np.stack(
        [(row[:, None] >= row[own]).sum(0) for row, own in zip(scores, gold, strict=True)]
    )
    return (np.arange(1, TOP + 1) / np.sort(ranks)).mean()


def run(study: Study) -> None:
    name, corpus = study.first_run()
    model, counts = load_model(name), study.counts(name, corpus)
    ids = tlb.select_queries(counts, lexicon=study.lexicon, n=3 * REPORTED).token_ids
    unseen, trained = ids[REPORTED : 2 * REPORTED : 2], ids[2 * REPORTED :: 2]
    samples = tlb.sample_counts(model)
    ideas = {
        ("corpus", "default"): (counts, {}),
        ("corpus", "from calibrated"): (counts, {"start": "calibrated"}),
        ("corpus", "top ranks favoured"): (favouring_top_ranks(counts), {}),
        ("corpus", "twice the steps"): (counts, {"steps": 500}),
        ("own samples", "default"): (samples, {}),
        ("own samples", "from calibrated"): (samples, {"start": "calibrated"}),
        ("own samples", "top ranks favoured"): (favouring_top_ranks(samples), {}),
        ("own samples", "more and longer"): (
            tlb.sample_counts(model, tokens=42_000, length=128),
            {},
        ),
    }
    rows = []
    for (fitted_to, idea), (targets, options) in ideas.items():
        fit = tlb.fit_pattern(model, targets, lexicon=study.lexicon, **options)
        own, others = (tlb.next_log_probs(model, part, fit).numpy() for part in (unseen, trained))
        # How much too often or too seldom each follower is predicted, on other queries.
        rows_of = counts.matrix[trained]
        wanted = np.asarray(rows_of.multiply(1 / rows_of.sum(1)).mean(0))[0]
        bias = np.log((wanted + 1e-4) / (np.exp(others).mean(0) + 1e-4))
        rows.append(
            {
                "fitted_to": fitted_to,
                "idea": idea,
                "unseen_queries": precision(own, counts.matrix[unseen]),
                "with_frequencies_corrected": precision(own + bias, counts.matrix[unseen]),
                "next_queries": precision(others, rows_of),
            }
        )
        print(rows[-1], flush=True)
    study.save("fit_ideas", pd.DataFrame(rows))
