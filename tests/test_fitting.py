"""Fitted patterns against the same descent on Hugging Face's model, and how they are scored."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import sparse

import transformer_lens_bigram as tlb
from tests import corpus_oracle, zoo
from tests.checks import EVERY_TOKEN, as_log_probs, assert_close, hook_count
from transformer_lens_bigram.bigram import sampling
from transformer_lens_bigram.bigram.analysis import fitting
from transformer_lens_bigram.cli.main import main


@pytest.fixture(scope="module")
def fitted(shared_model, counts):
    return tlb.fit_pattern(shared_model, counts, [" New", " high"], steps=40)


def by_the_oracle(oracle, weights, ids):
    embedded = oracle.embeddings()[ids] - weights.centre
    own = (embedded - embedded.mean(1, True)) / embedded.std(1, correction=0, keepdim=True)
    parts = weights.typical + torch.einsum("td,dlp->tlp", own, weights.by_token)
    extras = {"fill": weights.fill, "position": weights.position, "mlp": parts[..., -1]}
    return oracle.logits(ids[:, None], parts[..., :-1], **extras)[:, 0, : zoo.TOKENS].log_softmax(
        -1
    )


@pytest.mark.parametrize("processed", [False, True])
@pytest.mark.parametrize("architecture", ["gpt2", "neox", "opt", "qwen2"])
def test_the_gradient_is_that_of_the_cross_entropy(
    load, oracle_of, counts, architecture, processed, monkeypatch
):
    seen, step = [], fitting._Descent.step

    def spy(descent, rows):
        before = [free.detach().clone() for free in descent._free]
        seen.append((before, descent, descent._engine(descent._batch(rows))))
        step(descent, rows)

    monkeypatch.setattr(fitting._Descent, "step", spy)
    model = load(architecture, **dict.fromkeys(zoo.STEPS, processed))
    tlb.fit_pattern(model, counts, [], steps=3)
    free, descent, actual = seen[-1]
    free, ids = [part.requires_grad_() for part in free], descent._ids[-96:]
    weights = fitting.Weights(*map(torch.mul, free, descent._units))
    rows = torch.tensor(counts.matrix[ids.numpy()].toarray())
    log_probs = by_the_oracle(oracle_of(architecture), weights, ids)
    loss = -(rows / rows.sum(1, True) * log_probs).sum(1).mean()
    expected = torch.cat([part.flatten() for part in torch.autograd.grad(loss, free)])
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-3 * expected.abs().max())


def test_a_fit_finds_a_planted_pattern_on_tokens_that_it_never_saw(model, counts):
    planted = tlb.next_log_probs(model, EVERY_TOKEN, pattern="second")[:, : zoo.TOKENS]
    made = dataclasses.replace(counts, matrix=sparse.csr_matrix((1e5 * planted.exp()).long()))
    held, before = EVERY_TOKEN[::7], [parameter.clone() for parameter in model.parameters()]
    tlb.next_words(model, [5], pattern="fl")
    hooks = hook_count(model)
    with torch.inference_mode():
        pattern = tlb.fit_pattern(model, made, held, start="mlp", steps=150)

    def divergence(pattern):
        found = tlb.next_log_probs(model, held, pattern=pattern)[:, : zoo.TOKENS]
        return (planted[held].exp() * (planted[held] - found)).sum(1).mean()

    assert divergence(pattern) < 0.1 * divergence("mlp")
    assert pattern.to_dataframe()["mean"].idxmax() == 1
    assert not set(held.tolist()) & set(pattern.token_ids.tolist())
    assert all(
        p.equal(q) and p.grad is None for p, q in zip(model.parameters(), before, strict=True)
    )
    assert hook_count(model) == hooks


def test_it_is_an_ordinary_pattern(shared_model, load, oracle, fitted, tmp_path):
    fitted.save(path := tmp_path / "pattern")
    expected = by_the_oracle(oracle, fitted.weights, EVERY_TOKEN).detach()
    for pattern in (fitted, path, str(path)):
        assert_close(tlb.next_log_probs(shared_model, EVERY_TOKEN, pattern=pattern), expected)
    processed = load(**dict.fromkeys(zoo.STEPS, True))
    with tlb.attach(processed, fitted):
        assert_close(as_log_probs(processed(EVERY_TOKEN.view(-1, 10))), expected)
    assert tlb.context_words(shared_model, [(5, 17)], pattern=path).method == "gradient"


def test_another_model_is_refused(model, folder_of, fitted):
    tlb.next_words(model, [5], pattern=fitted)
    with pytest.raises(tlb.InputError, match="whose weights differ"):
        tlb.next_words(tlb.load_model(folder_of("gpt2", 1)), [5], pattern=fitted)
    with tlb.random_weights(model), pytest.raises(tlb.InputError, match="whose weights differ"):
        tlb.next_words(model, [5], pattern=fitted)


def test_variants_are_held_out_too(shared_model, counts, fitted):
    texts = {counts.texts[i].strip().lower() for i in fitted.token_ids}
    assert counts.unigrams[counts.texts.index("New")] and "cat" in texts
    assert not texts & {"new", "high"}
    frequent = {word.strip().lower() for word in tlb.select_queries(counts).tokens}
    default = tlb.fit_pattern(shared_model, counts, steps=2)
    assert not frequent & {counts.texts[i].strip().lower() for i in default.token_ids}


def test_a_corpus_fit_is_labelled_and_scored_on_unseen_queries(
    shared_model, counts, fitted, tmp_path
):
    fitted.save(saved := str(tmp_path / "saved"))
    (tmp_path / "mine.py").write_text(
        f"import transformer_lens_bigram as tlb\nmine = tlb.load_pattern({saved!r})"
    )

    def its_heads_alone(model, ids):
        return fitted(model, ids).head_weights

    its_answer = dataclasses.replace(fitted(shared_model, torch.tensor([5])), mlp_weights=None)
    for pattern in (fitted, f"{tmp_path}/mine.py:mine", its_heads_alone, its_answer):
        result = tlb.evaluate_next_words(shared_model, counts, patterns={"a": pattern, "fl": "fl"})
        assert set(result.per_query["query"]) == {" New", " high"}
        labels = dict(result.summary[["pattern", "fitted_to"]].to_numpy())
        assert labels == {"a": "corpus"} | dict.fromkeys(
            ["fl", "unigram", "untouched", "after-bos"], "nothing"
        )
        assert "left out of every row" in repr(result) and "fitted to corpus" in repr(result)
        with pytest.raises(tlb.InputError, match="has seen a corpus"):
            tlb.fit_pattern(shared_model, start=pattern)
        with pytest.raises(tlb.InputError, match="resembles it"):
            tlb.compare_corpora(shared_model, {"a": counts, "b": counts}, pattern=pattern)
    few = {"min_sentences": 1, "min_candidates": 1, "in_context": False}
    mine = {"patterns": its_heads_alone}
    pairs = tlb.evaluate_context_words(shared_model, counts, **mine, **few).per_pair
    assert set(pairs["first"]) == {" New", " high"}
    phrases = tlb.evaluate_phrases(shared_model, counts, **mine, longest=2).per_query
    assert phrases["query"].str.endswith((" New", " high")).all()
    with pytest.raises(tlb.InputError, match="every one of these queries"):
        tlb.evaluate_next_words(
            shared_model, counts, patterns=fitted, lexicon=tlb.Lexicon.of(["cat"])
        )


def test_a_fit_remembers_the_samples_that_its_start_saw(shared_model):
    samples = tlb.sample_counts(shared_model, tokens=200)
    first = tlb.fit_pattern(shared_model, samples, steps=1)
    seen = first.token_ids[:3].tolist()
    afresh, further = (
        set(tlb.fit_pattern(shared_model, samples, seen, start=start, steps=1).token_ids.tolist())
        for start in ("fl", first)
    )
    assert afresh.isdisjoint(seen) and further.issuperset(seen)


@pytest.mark.parametrize("architecture", ["gpt2", "neox"])
def test_samples_follow_the_models_own_predictions(load, folder_of, architecture):
    model, plain = load(architecture), zoo.load_plain(folder_of(architecture))
    sampled = tlb.sample_counts(model, tokens=4000, length=2)
    with torch.no_grad():
        rows = torch.column_stack([EVERY_TOKEN * 0, EVERY_TOKEN])
        first, second = plain(rows).logits[..., : zoo.TOKENS].softmax(-1).unbind(1)
    expected = (first[0, :, None] * second).numpy()
    barred = [i for i, text in enumerate(sampled.texts) if i == 0 or text in "\n\r"]
    expected[barred], expected[:, barred] = 0, 0
    found = sampled.matrix.toarray() / (2000 * sampling.DRAWS)
    assert not found[barred].any() and not found[:, barred].any()
    assert np.abs(found.sum(1) - expected.sum(1)).max() < 0.04
    top = expected.sum(1).argmax()
    np.testing.assert_allclose(
        found[top] / found[top].sum(), expected[top] / expected[top].sum(), atol=0.02
    )


@pytest.mark.one_lens
def test_the_commands(folder_of, shared_model, corpus, tmp_path, capsys):
    folder, path = str(folder_of("gpt2")), tmp_path / "pattern"
    assert main(["fit", folder, "--steps", "3", "--out", str(path)]) == 0
    saved, again = tlb.load_pattern(path), tlb.fit_pattern(shared_model, steps=3)
    assert saved.fitted_to == "own samples" and not saved.weights.by_token.any()
    torch.testing.assert_close(saved.weights.fill, again.weights.fill)
    assert main(["next", folder, "New", "--pattern", str(path)]) == 0
    assert main(["fit", folder, "--out", str(corpus)]) == 1
    assert "does not hold a fitted pattern" in capsys.readouterr().err

    files = ["--out", str(tmp_path / "map.csv"), "--plot", str(tmp_path / "map.svg")]
    assert main(["heads", folder, str(corpus), "--fitted", str(path), *files]) == 0
    table = pd.read_csv(tmp_path / "map.csv")
    np.testing.assert_allclose(table["fitted_weight"], saved.weights.typical.flatten(), atol=1e-6)
    assert (tmp_path / "map.svg").stat().st_size


@pytest.mark.parametrize("pattern", ["fl", "flqk"])
def test_head_effects_against_the_oracle(shared_model, oracle, counts, pattern):
    result = tlb.map_heads(
        shared_model, counts, pattern=pattern, n_queries=5, top_n=3, batch_size=7
    )
    ids = torch.tensor(list(tlb.select_queries(counts, n=5)))
    rows = torch.tensor(counts.matrix[ids.numpy()].toarray())

    def scores(block, part, weight):
        weights, mlp = oracle.weights(pattern, ids), torch.ones(5, zoo.LAYERS)
        (mlp[:, block] if part == "mlp" else weights[:, block, int(part)]).fill_(weight)
        log_probs = oracle.log_probs(ids, weights, mlp=mlp)
        precision = [
            corpus_oracle.average_precision(
                corpus_oracle.ranked(dict(enumerate(ranking))),
                corpus_oracle.ranked(dict(enumerate(row)))[:3],
            )
            for ranking, row in zip(log_probs.tolist(), rows.tolist(), strict=True)
        ]
        return np.array([np.mean(precision), (rows / rows.sum(1, True) * log_probs).sum(1).mean()])

    assert len(result.table) == zoo.LAYERS * (zoo.HEADS + 1)
    for row in result.table.itertuples():
        expected = scores(row.block, row.part, 1) - scores(row.block, row.part, 0)
        np.testing.assert_allclose([row.ap_effect, row.gain_effect], expected, atol=1e-4)
    drawn = result.plot().axes[0].images[0].get_array()
    assert drawn[2, 1] == result.table.query("block == 2 and part == '1'")["ap_effect"].item()


@pytest.mark.one_lens
def test_numbers_copied_out_of_a_fit_are_still_the_fits(decoder, counts):
    fit = tlb.fit_pattern(decoder, counts, [" the", " cat"], steps=3)
    copies = {
        "weights": fit.weights.typical[None, :, :-1].clone(),
        "fill": tlb.Intervention(torch.zeros(1, 1, 1), fit.weights.fill[:1].numpy()),
        "own": torch.rand(1, zoo.LAYERS, zoo.HEADS),
    }
    summary = tlb.evaluate_next_words(decoder, counts, patterns=copies).summary
    labels = dict(zip(summary["pattern"], summary["fitted_to"], strict=True))
    assert [labels[name] for name in copies] == ["corpus", "corpus", "nothing"]
    assert summary["queries"].max() <= 4


@pytest.mark.one_lens
def test_a_start_is_asked_only_about_the_tokens_that_it_starts(decoder, counts):
    def no_special_token(model, ids):
        assert ids.min() > 0
        return torch.ones(1, 1, 1)

    assert tlb.fit_pattern(decoder, counts, [], start=no_special_token, steps=1).token_ids.min() > 0


@pytest.mark.only_if(zoo.LENS >= (3, 9), "needs the bridge")
def test_a_fit_computes_no_queries_and_keys(decoder, counts, caplog):
    with caplog.at_level("INFO", "transformer_lens_bigram"):
        tlb.fit_pattern(decoder, counts, [], steps=2)
    assert "Shortcuts in use: queries and keys" in caplog.text
