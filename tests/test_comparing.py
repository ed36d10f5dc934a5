"""Models against each other, and against corpora."""

import dataclasses
import json
from collections import Counter

import numpy as np
import pytest
import torch
import transformers as hf
from scipy import sparse
from scipy.spatial.distance import jensenshannon
from tokenizers import ByteLevelBPETokenizer

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN
from transformer_lens_bigram.cli.main import main

pytestmark = pytest.mark.one_lens


@pytest.fixture(scope="module")
def other_folder(tmp_path_factory):
    """Another vocabulary, which has Yorkshire and lacks null."""
    folder, trained = tmp_path_factory.mktemp("tiny"), ByteLevelBPETokenizer()
    text = [" Yorkshire New York high the cat sat"] * 5
    trained.train_from_iterator(text, 290, special_tokens=["<|endoftext|>"], show_progress=False)
    trained.save_model(str(folder))
    hf.GPT2TokenizerFast.from_pretrained(folder).save_pretrained(folder)
    zoo.randomise(hf.GPT2LMHeadModel(zoo.CONFIGS["gpt2"]()), 5).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def models(folder_of, other_folder):
    return {"a": tlb.load_model(folder_of("gpt2")), "b": tlb.load_model(other_folder)}


def test_models_with_different_vocabularies(models):
    result = tlb.compare_models(models, pattern="fl").per_query
    assert {" New", " York", " cat"} <= set(result["query"]) and " null" not in set(result["query"])
    assert result["divergence"].is_monotonic_decreasing
    ranked = [tlb.next_words(model, [" New"], k=999, pattern="fl") for model in models.values()]
    shared = set(ranked[0].texts) & set(ranked[1].texts) - {"<|endoftext|>"}
    sides = [Counter(), Counter()]
    for side, words in zip(sides, ranked, strict=True):
        for text, log_prob in zip(words.tokens[0], words.log_probs[0].tolist(), strict=True):
            starts = [s for s in shared if text.startswith(s) and text != "<|endoftext|>"]
            side[max(starts, key=len, default="<unshared>")] += np.exp(log_prob)
    row = result.set_index("query").loc[" New"]
    expected = jensenshannon(*([side[text] for text in sides[0]] for side in sides), base=2) ** 2
    assert row["divergence"] == pytest.approx(expected, abs=1e-4)
    assert row["token"] == (sides[0] - sides[1]).most_common(1)[0][0]
    assert row["other_token"] == (sides[1] - sides[0]).most_common(1)[0][0]


def test_the_default_words_are_those_least_expected_to_go_on(models):
    lexicon, going_on = tlb.Lexicon.of(["new", "cat"]), {}
    for word in (" New", " cat"):
        ranked = [
            tlb.next_words(model, word, k=999, pattern="fl").to_dataframe()
            for model in models.values()
        ]
        pieces = [rows[rows["token"].str.match("[A-Za-z]")] for rows in ranked]
        going_on[word] = max(np.exp(rows["log_prob"]).sum() for rows in pieces)
    found = tlb.compare_models(models, lexicon=lexicon, n_queries=1, pattern="fl").per_query[
        "query"
    ]
    assert list(found) == [min(going_on, key=going_on.get)]


def test_the_one_edited_word_differs_most(folder_of, models):
    edited = tlb.load_model(folder_of("gpt2"))
    cat = tlb.next_words(edited, [" cat"], pattern="fl").query_ids
    edited.add_hook("hook_embed", lambda e, hook: torch.where(e == edited.W_E[cat], -e, e))
    rows = tlb.compare_models({"a": models["a"], "edited": edited}, pattern="fl").per_query
    assert rows["query"][0] == " cat" and rows["divergence"][0] > 0.1 > 1e-5 > rows["divergence"][1]


def test_a_model_resembles_its_own_corpus_whatever_the_sizes(folder_of, tmp_path):
    (tmp_path / "text.txt").write_text("the cat")
    template, models, corpora = tlb.count_bigrams(folder_of("gpt2"), tmp_path / "text.txt"), [], {}
    for seed, size in enumerate([30, 30_000]):
        models.append(tlb.load_model(folder_of("gpt2", seed)))
        shares = (
            tlb.next_log_probs(models[-1], EVERY_TOKEN, pattern="fl")[:, : zoo.TOKENS]
            .double()
            .softmax(1)
        )
        drawn = np.random.default_rng(seed).multinomial(size, shares.numpy())
        corpora[f"of {seed}"] = dataclasses.replace(template, matrix=sparse.csr_matrix(drawn))
    for seed, model in enumerate(models):
        result = tlb.compare_corpora(model, corpora, pattern="fl")
        assert result.nearest == f"of {seed}" and result.summary["behind_low"][1] > 0
    larger = dataclasses.replace(template, matrix=corpora["of 1"].matrix * 100)
    small = dataclasses.replace(
        template, matrix=sparse.csr_matrix(np.random.default_rng(2).multinomial(30, shares.numpy()))
    )
    same = tlb.compare_corpora(models[1], {"larger": larger, "small": small}, pattern="fl").summary
    assert same["behind_low"][1] < 0


def test_mistakes(models):
    for arguments, message in [
        ((models["a"],), "two or more"),
        (([models["a"]] * 2,), "dictionary"),
        ((models, [" null"]), "not one token of b"),
        ((models, [5]), "as text"),
    ]:
        with pytest.raises(tlb.InputError, match=message):
            tlb.compare_models(*arguments, pattern="fl")


def test_the_command(folder_of, other_folder, models, tmp_path, capsys):
    command = ["compare", str(folder_of("gpt2")), str(other_folder), "--format", "json"]
    assert main([*command, "--words", "New"]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    assert row["divergence"] == pytest.approx(
        tlb.compare_models(models, " New").summary["divergence"][0]
    )
    for name, text in (("one", "a cat.\n"), ("two", "a cat!\n")):
        (tmp_path / f"{name}.txt").write_text(text * 30)
        command += ["--corpus", str(tmp_path / f"{name}.txt")]
    assert main(command) == 0
    corpora = {name: tlb.count_bigrams(models["b"], name) for name in command[-3::2]}
    expected = tlb.compare_corpora(models["b"], corpora).to_dataframe().to_dict("records")
    found = json.loads(capsys.readouterr().out)
    assert len(found) == 4 and found[2:] == [{"model": str(other_folder)} | row for row in expected]
