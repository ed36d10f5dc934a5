"""Context scores against finite differences of the oracle."""

import functools

import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import EVERY_TOKEN, hook_count
from tests.oracle import Oracle
from transformer_lens_bigram.model.attention import projection

PAIRS, WORDS = [(5, 17), (280, 3), (5, 99)], [44, 201]
DEFAULT = dict.fromkeys(zoo.STEPS, True)


@pytest.fixture(scope="session")
def differences(folder_of):
    @functools.cache
    def table(architecture, pattern, value_bias=False):
        oracle = Oracle(zoo.load_plain(folder_of(architecture), torch.float64), zoo.TOKENS)
        weights_of = functools.partial(oracle.weights, pattern)
        # Hugging Face rounds RMS norms and GPT-J's logits to float32: those need longer steps.
        step = 1e-7 if architecture in ("gpt2", "neo", "neox", "opt", "bloom") else 1e-3
        step = 1e-6 if architecture in ("gemma2", "olmo2") else step
        return torch.tensor(
            [
                [oracle.context_score(*p, d, weights_of, value_bias, step) for d in WORDS]
                for p in PAIRS
            ]
        )

    return table


def assert_near(actual, expected, share=1e-3):
    torch.testing.assert_close(actual, expected, rtol=0, atol=share * expected.abs().max())


@pytest.mark.parametrize("value_bias", [False, True])
@pytest.mark.parametrize("pattern", ["fl", "flqk", "mlp", "second", "first-two"])
def test_every_pattern(shared_model, differences, pattern, value_bias):
    actual = tlb.context_scores(shared_model, PAIRS, WORDS, pattern=pattern, value_bias=value_bias)
    assert_near(actual, differences("gpt2", pattern, value_bias))


@pytest.mark.parametrize("processed", [False, True])
@pytest.mark.parametrize("architecture", zoo.CONFIGS)
def test_every_architecture_with_the_shortcuts(load, differences, architecture, processed):
    folds = processed and (architecture != "mixtral" or zoo.LENS >= (3, 0))
    model = load(architecture, **dict.fromkeys(zoo.STEPS, folds))
    actual = tlb.context_scores(model, PAIRS * 50, WORDS * 70, batch_size=64, pattern="fl")
    assert_near(actual, differences(architecture, "fl").repeat(50, 70), 1e-2)


@pytest.mark.parametrize(
    "steps",
    [*zoo.COMBINATIONS, DEFAULT | {"refactor_factored_attn_matrices": True}],
    ids=lambda s: "".join("-x"[v] for v in s.values()),
)
def test_every_combination_of_processing(load, differences, oracle, steps):
    model = load(**steps)
    for value_bias in (False, True):
        actual = tlb.context_scores(model, PAIRS, WORDS, pattern="flqk", value_bias=value_bias)
        assert_near(actual, differences("gpt2", "flqk", value_bias))
    rows = oracle.embeddings()
    baseline = tlb.context_scores(model, PAIRS, WORDS, method="embedding")
    assert_near(baseline, rows[[n for _, n in PAIRS]] @ rows[WORDS].T, 1e-5)


def test_real_weights_count_by_one_minus_w(shared_model, folder_of):
    table = torch.rand(zoo.TOKENS, zoo.LAYERS, zoo.HEADS)
    oracle = Oracle(zoo.load_plain(folder_of("gpt2"), torch.float64), zoo.TOKENS)
    expected = [[oracle.context_score(*p, d, lambda i: table[i]) for d in WORDS] for p in PAIRS]
    actual = tlb.context_scores(shared_model, PAIRS, WORDS, pattern=lambda _, ids: table[ids])
    assert_near(actual, torch.tensor(expected))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_grad_modes_and_frozen_models_make_no_difference(model, differences, mode):
    tlb.context_scores(model, PAIRS, WORDS, pattern="fl")
    hooks = hook_count(model)
    with mode():
        assert_near(
            tlb.context_scores(model, torch.tensor(PAIRS), WORDS, pattern="fl"),
            differences("gpt2", "fl"),
        )
    assert all(parameter.grad is None for parameter in model.parameters())
    assert hook_count(model) == hooks
    for parameter in model.parameters():
        parameter.requires_grad_(False)
    assert_near(tlb.context_scores(model, PAIRS, WORDS, pattern="fl"), differences("gpt2", "fl"))


def test_context_words_rank_the_scores_without_the_bigram_itself(shared_model):
    words = tlb.context_words(
        shared_model, [(" New", " York")], EVERY_TOKEN, k=zoo.TOKENS, method="gradient"
    )
    assert words.token_ids.shape == (1, zoo.TOKENS - 2)
    assert not {" New", " York"} & set(words.tokens[0])
    assert (words.scores.diff() <= 0).all()
    assert_near(
        words.scores,
        tlb.context_scores(shared_model, words.pair_ids, words.token_ids[0]),
    )
    frame = tlb.context_words(shared_model, [(" New", " York")], k=3).to_dataframe()
    assert frame["token"].str.fullmatch(r" [^\W\d]+").all()
    assert frame[["first", "second", "method"]].iloc[0].tolist() == [" New", " York", "in-context"]


def test_an_edited_value_matrix_of_a_folded_model_is_refused(load):
    model = load(**DEFAULT)
    projection(model, 2, "v").weight[1] *= 2
    with pytest.raises(tlb.InputError, match="W_V of block 2"):
        tlb.context_scores(model, PAIRS, WORDS, pattern="fl")


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([" New", " York"], {}, "list of pairs"),
        (PAIRS, {"method": "guess"}, "in-context, gradient, embedding"),
        (PAIRS, {"pattern": "blocks:0,1,2"}, "no head switched off"),
        (PAIRS, {"pattern": "direct"}, "no head switched off"),
    ],
)
def test_mistakes(shared_model, pairs, options, message):
    with pytest.raises(tlb.InputError, match=message):
        tlb.context_words(shared_model, pairs, **options)


def test_the_users_ablation_of_a_head_blocks_context_through_it(model, caplog):
    def without_block_two(activation, hook):
        return activation * 0

    caplog.set_level("INFO", "transformer_lens_bigram")
    model.add_hook("blocks.2.attn.hook_z", without_block_two)
    hooked = tlb.context_scores(model, PAIRS * 50, WORDS, pattern="fl")
    assert caplog.text.count("silent attention") == 1
    # A head with weight 1 takes no context, and the hook silences it all the same.
    assert_near(hooked[:3], tlb.context_scores(model, PAIRS, WORDS, pattern="blocks:0,2"))
    model.reset_hooks()
    assert not torch.allclose(
        hooked[:3], tlb.context_scores(model, PAIRS, WORDS, pattern="fl"), rtol=0.01
    )


def test_a_changed_stream_of_a_centred_model_is_refused(load):
    model = load(**DEFAULT)
    with (
        model.hooks(tlb.zero_heads(model, [(0, 1)])),
        pytest.raises(tlb.InputError, match="centred"),
    ):
        tlb.context_scores(model, PAIRS, WORDS, pattern="fl")
