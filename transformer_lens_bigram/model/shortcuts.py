"""Ways to make a model's own forward pass cheaper, none of which knows an architecture.

Each is a guess about the model. One is used only after it has matched the plain pass.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import replaced
from transformer_lens_bigram.model.gelu import tanh_gelu
from transformer_lens_bigram.model.hooking import has_hooks
from transformer_lens_bigram.model.kernel_choice import choose_kernel
from transformer_lens_bigram.model.kernels import on_trial

logger = logging.getLogger(__name__)

FEWEST_TO_GAIN = 512  # tokens of running text; below this, the trial costs more than it saves

Shortcut = Callable[[], AbstractContextManager[Any]]


def using(chosen: Iterable[Shortcut]) -> ExitStack:
    with ExitStack() as stack:
        for shortcut in chosen:
            stack.enter_context(shortcut())
        return stack.pop_all()


class Replay:
    """Stands in for modules whose output is unused, or the same for every token."""

    def __init__(self, modules: Sequence[nn.Module], batch_size: Callable[[], int]) -> None:
        self._modules = modules
        self._batch_size = batch_size
        self._first_rows: dict[nn.Module, Any] = {}

    @contextmanager
    def recording(self) -> Iterator[None]:
        def record(module: nn.Module, inputs: Any, output: Any) -> None:
            self._first_rows[module] = tree_map_only(Tensor, lambda t: t[:1].clone(), output)

        with ExitStack() as stack:
            for module in self._modules:
                stack.enter_context(module.register_forward_hook(record))
            yield

    @contextmanager
    def __call__(self) -> Iterator[None]:
        def repeated(row: Tensor) -> Tensor:
            # A copy, since the user's later hooks may write to it.
            return row.expand(self._batch_size(), *row.shape[1:]).contiguous().clone()

        def stand_in(rows: Any) -> Callable[..., Any]:
            return lambda *args, **kwargs: tree_map_only(Tensor, repeated, rows)

        with replaced((m, "forward", stand_in(rows)) for m, rows in self._first_rows.items()):
            yield


def _parts(module: nn.Module, *names: str) -> list[nn.Module]:
    found = (getattr(module, name, None) for name in names)
    return [part for part in found if isinstance(part, nn.Module)]


def needless_modules(
    model: Model, silent_layers: Sequence[bool], depth: int
) -> dict[str, list[nn.Module]]:
    """Groups of modules that need not run on lone tokens. Those with hooks inside always run."""
    groups: dict[str, list[nn.Module]] = {
        "silent attention": [],
        "its norm": [],
        "queries and keys": [],
        "blocks past the read-out": [],
    }
    blocks = list(model.blocks)
    if not any(has_hooks(block) for block in blocks[depth:]):
        blocks, unread = blocks[:depth], blocks[depth:]
        for block in unread:
            groups["blocks past the read-out"] += _parts(block, "ln1", "attn", "ln2", "mlp")
    for block, silent in zip(blocks, silent_layers, strict=False):
        if has_hooks(block.attn):
            continue
        if silent:
            groups["silent attention"].append(block.attn)
            groups["its norm"] += [norm for norm in _parts(block, "ln1") if not has_hooks(norm)]
        else:
            groups["queries and keys"] += _parts(block.attn, "q", "k")
    return {name: modules for name, modules in groups.items() if modules}


def _is_tanh_gelu(function: Any, sample: Tensor) -> bool:
    if not callable(function) or "gelu" not in repr(function).lower():
        return False
    if isinstance(function, nn.Module) and (has_hooks(function) or list(function.parameters())):
        return False
    expected = nn.functional.gelu(sample, approximate="tanh")
    return torch.allclose(function(sample.clone()), expected, rtol=0, atol=2e-6)


def gelu_sites(model: Model) -> list[tuple[nn.Module, str]]:
    """Where the blocks compute the tanh GELU, which most write as eight separate operations."""
    sample = torch.linspace(-5, 5, 101, device=anatomy.device_of(model))
    return [
        (module, name)
        for module in model.blocks.modules()
        for name, function in (module._modules | vars(module)).items()
        if name in ("act", "act_fn", "activation_fn") and _is_tanh_gelu(function, sample)
    ]


def fused_gelu(sites: Sequence[tuple[nn.Module, str]]) -> AbstractContextManager[None]:
    return replaced((module, name, tanh_gelu) for module, name in sites)


def quicker_arithmetic(model: Model, tokens: int) -> dict[str, Shortcut]:
    """The shortcuts that suit any input, for a job of so many tokens."""
    candidates: dict[str, Shortcut] = {}
    if sites := gelu_sites(model):
        candidates["fused GELU"] = partial(fused_gelu, sites)
    if anatomy.device_of(model).type == "cpu" and anatomy.dtype_of(model) == torch.float32:
        weight_count = sum(parameter.numel() for parameter in model.parameters())
        kernel = choose_kernel(tokens, weight_count)
        candidates[f"{kernel.name} kernel"] = kernel.running
    return candidates


def holds(trial: Callable[[], bool]) -> bool:
    try:
        with on_trial():
            return trial()
    except Exception:  # a wrong guess about the model can fail in any way
        logger.debug("A shortcut raised", exc_info=True)
        return False


def proven(
    candidates: dict[str, Shortcut], matches: Callable[[list[Shortcut]], bool]
) -> list[Shortcut]:
    """As many of the candidates as leave the result as it was."""

    def passes(names: list[str]) -> bool:
        return holds(lambda: matches([candidates[name] for name in names]))

    kept = list(candidates)
    if not passes(kept):
        kept = []
        for name in candidates:
            kept += [name] if passes([*kept, name]) else []
    logger.info("Shortcuts in use: %s", ", ".join(kept) or "none")
    return [candidates[name] for name in kept]
