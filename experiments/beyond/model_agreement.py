"""Whether comparing the first two models finds their differences in real contexts.

The real differences come from Hugging Face's own models, which must share a tokenizer.
"""

import numpy as np
import pandas as pd
import torch
import transformers
from scipy.spatial.distance import jensenshannon
from scipy.stats import spearmanr

import transformer_lens_bigram as tlb
from experiments.study import Study

WORDS, CONTEXTS, LENGTH = 100, 32, 12


def contexts_of(counts: tlb.BigramCounts, token_ids: np.ndarray) -> torch.Tensor:
    """[word, context, pos]: stretches of a line that end in each word."""
    stream, random = np.concatenate(list(counts.token_blocks())), np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(stream, LENGTH)
    found = (windows[windows[:, -1] == token_id] for token_id in token_ids)
    drawn = [random.choice(own[own.min(1) >= 0], CONTEXTS, replace=False) for own in found]
    return torch.from_numpy(np.stack(drawn)).long()


@torch.no_grad()
def mean_predictions(name: str, contexts: torch.Tensor) -> np.ndarray:
    """[word, half of its contexts, vocabulary]"""
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    opened = torch.nn.functional.pad(contexts, (1, 0), value=model.config.bos_token_id)
    logits = (model(rows, logits_to_keep=1, use_cache=False).logits[:, -1] for rows in opened)
    return np.stack([own.softmax(-1).unflatten(0, (2, -1)).mean(1) for own in logits])


def run(study: Study) -> None:
    names, corpus = study.models[:2], study.first_run()[1]
    counts = study.counts(names[0], corpus)
    models = [tlb.load_model(name) for name in names]
    usual = tlb.compare_models(models, pattern="fl").per_query["query"]
    queries = tlb.select_queries(counts, n=len(counts.texts)).to_dataframe()
    queries = queries[queries["query"].isin(usual) & (queries["frequency"] > 4 * CONTEXTS)]
    queries = queries[:: len(queries) // WORDS][:WORDS]
    contexts = contexts_of(counts, queries["query_id"].to_numpy())
    first, second = (mean_predictions(name, contexts) for name in names)
    real = jensenshannon(first.mean(1), second.mean(1), axis=1)
    halves = jensenshannon(first, second, axis=2)
    rows = [("one half of the contexts against the other", spearmanr(*halves.T).statistic)]
    for pattern in ("fl", "untouched", "after-bos", "calibrated", "averaged", tlb.Averaged(counts)):
        table = tlb.compare_models(models, list(queries["query"]), pattern=pattern).per_query
        found = table.set_index("query").loc[queries["query"], "divergence"]
        rows.append((str(pattern), spearmanr(found, real).statistic))
    study.save("model_agreement", pd.DataFrame(rows, columns=["pattern", "spearman"]))
