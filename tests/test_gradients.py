"""Under a pattern, the user's backward hooks and ablations mean what plain autograd says."""

import copy
import threading
from contextlib import ExitStack, contextmanager

import pytest
import torch

import transformer_lens_bigram as tlb
from tests import zoo
from tests.checks import as_log_probs, assert_close, hook_count
from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.hooking import is_hooked

TOKENS = torch.tensor([[5, 280, 17], [201, 3, 150]])
WEIGHTS = torch.tensor([[[1, 1, 0.5, 1], [0, 0, 0, 0], [0.3, 0, 1, 0]]])
DEFAULT = dict.fromkeys(zoo.STEPS, True)
LOADING = {
    "raw": {},
    "processed": DEFAULT,
    "refactored": DEFAULT | {"refactor_factored_attn_matrices": True},
}
POINTS = [f"blocks.{layer}.attn.hook_{part}" for layer in range(zoo.LAYERS) for part in "vz"]


@pytest.fixture(params=LOADING)
def any_model(request, load):
    return load(**LOADING[request.param])


@pytest.fixture(params=["attach", "make_hooks"])
def under(request):
    @contextmanager
    def pattern_on(model, pattern, **options):
        if request.param == "attach":
            with tlb.attach(model, pattern, **options):
                yield
        else:
            with model.hooks(tlb.make_hooks(model, pattern, TOKENS, **options)):
                yield

    return pattern_on


def as_returned(gradient):
    """Version 2 hands torch whatever a backward hook returns."""
    return gradient if zoo.LENS >= (3, 0) else (gradient,)


def metric(logits):
    return logits[..., : zoo.TOKENS].log_softmax(-1)[..., 7].sum()


def by_autograd(oracle, keep=False, blocked=None):
    """Values and head outputs, and their gradients, in plain GPT-2 with no TransformerLens."""
    found, tokens = {}, TOKENS if keep else TOKENS.view(-1, 1)

    def at_values(layer, module, args, output):
        found[f"blocks.{layer}.attn.hook_v"] = output
        output.retain_grad()

    def at_heads(layer, module, args):
        weights = WEIGHTS[0, layer].repeat_interleave(zoo.WIDTH // zoo.HEADS)
        z = found[f"blocks.{layer}.attn.hook_z"] = args[0] * weights
        z.retain_grad()
        return z * 0 + z.detach() if layer == blocked else z

    with ExitStack() as stack:
        for layer, block in enumerate(oracle.blocks):
            hook = lambda *given, layer=layer: at_values(layer, *given)  # noqa: E731
            stack.enter_context(block.attn.c_attn.register_forward_hook(hook))
            hook = lambda *given, layer=layer: at_heads(layer, *given)  # noqa: E731
            stack.enter_context(block.attn.c_proj.register_forward_pre_hook(hook))
        all_on = torch.ones(TOKENS.numel(), zoo.LAYERS, zoo.HEADS)
        metric(oracle.logits(tokens, all_on, keep=keep)).backward()
    oracle.model.zero_grad()

    def by_head(tensor):
        return tensor.detach()[..., -zoo.WIDTH :].reshape(*TOKENS.shape, zoo.HEADS, -1)

    return {name: (by_head(value), by_head(value.grad)) for name, value in found.items()}


def by_hooks(model, extra=()):
    values, gradients = {}, {}
    forward = [(n, lambda x, hook, n=n: values.update({n: x.detach()})) for n in POINTS]
    backward = [(n, lambda x, hook, n=n: gradients.update({n: x.detach()})) for n in POINTS]
    with model.hooks(fwd_hooks=forward, bwd_hooks=[*backward, *extra]):
        metric(model(TOKENS)).backward()
    return {name: (values[name], gradients[name]) for name in POINTS}


@pytest.mark.parametrize("context", ["remove", "keep"])
def test_backward_hooks_get_the_true_gradients(any_model, oracle, under, context):
    with under(any_model, WEIGHTS, context=context):
        found = by_hooks(any_model)
    expected = by_autograd(oracle, keep=context == "keep")
    assert expected["blocks.1.attn.hook_z"][1].abs().mean() > 0.01  # though its heads are off
    torch.testing.assert_close(found, expected, rtol=0, atol=5e-4)


def test_a_backward_hook_can_edit_the_gradient(any_model, oracle, under):
    with under(any_model, WEIGHTS):
        found = by_hooks(
            any_model, [("blocks.2.attn.hook_z", lambda grad, hook: as_returned(grad * 0))]
        )
    expected, name = by_autograd(oracle, blocked=2), "blocks.0.attn.hook_v"
    assert not found["blocks.2.attn.hook_v"][1].any()
    assert (expected[name][1] - by_autograd(oracle)[name][1]).abs().max() > 0.01
    assert_close(found[name][1], expected[name][1], atol=5e-4)


@pytest.mark.parametrize("depth", [None, 1])
def test_incl_bwd_gives_every_gradient_that_it_does_with_no_pattern(any_model, under, depth):
    options = {"incl_bwd": True, "return_type": "loss"}
    options["names_filter"] = lambda name: name.startswith("blocks.") or "pos_embed" in name
    plain = any_model.run_with_cache(TOKENS, **options)[1]
    with under(any_model, "fl", depth=depth):
        cache = any_model.run_with_cache(TOKENS, **options)[1]
    assert set(cache) == set(plain)
    assert cache["blocks.0.attn.hook_z_grad"].any()
    assert_close(cache["blocks.0.attn.hook_v_grad"], cache["blocks.0.attn.hook_z_grad"])
    assert not cache["blocks.0.attn.hook_q_grad"].any()


@pytest.mark.parametrize("part", "vz")
@pytest.mark.parametrize(("layer", "left"), [(2, "fl"), (0, "mlp")])
def test_zeroing_means_the_same_on_any_weights(any_model, oracle, under, part, layer, left):
    mine = [(f"blocks.{layer}.attn.hook_{part}", lambda x, hook: x * 0)]
    expected = oracle.log_probs(TOKENS.flatten(), left)
    with under(any_model, "fl"):
        assert_close(as_log_probs(any_model.run_with_hooks(TOKENS, fwd_hooks=mine)), expected)
    any_model.add_hook(*mine[0])
    assert_close(tlb.next_log_probs(any_model, TOKENS.flatten(), pattern="fl"), expected)


def test_zero_heads_silences_a_head_whose_pattern_fills_it(any_model, oracle):
    fill, kept = torch.randn(zoo.LAYERS, zoo.HEADS, 8), torch.ones(zoo.LAYERS, zoo.HEADS, 1)
    kept[1, 2] = 0
    silent = any_model.hooks(tlb.zero_heads(any_model, [(1, 2)]))
    with silent, tlb.attach(any_model, tlb.Intervention(WEIGHTS, fill)):
        found = as_log_probs(any_model(TOKENS))
    weights = WEIGHTS.expand(TOKENS.numel(), -1, -1)
    assert_close(found, oracle.log_probs(TOKENS.flatten(), weights, fill=fill * kept))


def test_a_broken_off_pass_leaves_no_pattern_behind(model):
    plain, classes = model(TOKENS), list(map(type, anatomy.all_modules(model)))

    def fail(activation, hook):
        raise KeyboardInterrupt

    hooks = tlb.make_hooks(model, "mlp", TOKENS)
    for mine in ([], [("blocks.1.attn.hook_q", fail)]):
        try:
            model.run_with_hooks(TOKENS, fwd_hooks=hooks + mine)
        except KeyboardInterrupt:
            assert torch.equal(model(TOKENS), plain)
        assert list(map(type, anatomy.all_modules(model))) == classes
        assert not is_hooked(model)


def test_calls_in_two_threads_take_turns(model):
    ids, found, inside = torch.arange(20), {}, threading.Event()
    expected = tlb.phrase_words(model, [[5, 6]]).log_probs
    hooks = hook_count(model)

    def phrases():
        found["phrases"] = tlb.phrase_words(model, [[5, 6]]).log_probs

    other = threading.Thread(target=phrases)

    def let_the_other_in(activation, hook):
        if not inside.is_set():
            inside.set()
            other.start()
            other.join(0.5)
            found["waited"] = other.is_alive()

    with model.hooks([("blocks.1.hook_resid_post", let_the_other_in)]):
        tlb.next_words(model, ids, pattern="mlp")
        other.join()
    assert found["waited"] and torch.equal(found["phrases"], expected)
    assert hook_count(model) == hooks


def test_ctrl_c_while_the_model_is_given_back(model):
    class Interrupting(dict):
        armed = True

        def __setitem__(self, name, value):
            if name == "training" and value and self.armed:
                self.armed = False
                raise KeyboardInterrupt
            super().__setitem__(name, value)

    tlb.next_words(model, [1], pattern="fl")
    modules = anatomy.all_modules(model.train())
    before, middle = [module.training for module in modules], model.blocks[1].hook_resid_post
    middle.__dict__ = Interrupting(vars(middle))
    with pytest.raises(KeyboardInterrupt):
        tlb.next_words(model, [1], pattern="fl")
    assert [module.training for module in modules] == before


def test_zero_heads_alone_shows_hooks_the_models_own_vectors(any_model):
    names = [name for name in POINTS if name.endswith("z")]
    _, plain = any_model.run_with_cache(TOKENS, names_filter=names)
    with any_model.hooks(tlb.zero_heads(any_model, [(2, 0)])):
        _, ablated = any_model.run_with_cache(TOKENS, names_filter=names)
    for name in names:
        first = 1 if name == names[2] else 0
        assert_close(ablated[name][:, :, first:], plain[name][:, :, first:])


@pytest.mark.parametrize("pattern", ["direct", lambda model, ids: torch.rand(len(ids), 1, 1)])
def test_a_pass_that_stopped_early_serves_no_other(model, kind, pattern):
    with tlb.attach(model, pattern):
        stream = model(TOKENS, stop_at_layer=2)
        model(TOKENS.flip(1), stop_at_layer=2)
        cannot_resume = kind == "bridge" and zoo.LENS < (4, 0)
        with pytest.raises(Exception if cannot_resume else tlb.InputError):
            model(stream, start_at_layer=2)


def test_a_model_is_not_copied_with_its_pattern(model):
    with tlb.attach(model, "fl"), pytest.raises(tlb.InputError, match="outside `attach`"):
        copy.deepcopy(model)
