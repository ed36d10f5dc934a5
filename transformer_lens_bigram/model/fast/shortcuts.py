"""Ways to make a model's own forward pass cheaper, none of which knows an architecture."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import kept_while_borrowed, replaced
from transformer_lens_bigram.model.fast.engine import Batch, Read, Shortcut
from transformer_lens_bigram.model.fast.gelu import tanh_gelu
from transformer_lens_bigram.model.fast.kernels import Checked, Kernel, KernelChooser
from transformer_lens_bigram.model.fast.memory import MemoryPool
from transformer_lens_bigram.model.hooking import has_hooks

FEWEST_TO_GAIN = 512  # tokens of running text; below this, the trial costs more than it saves


class Replay(Shortcut):
    """Stands in for modules whose output is unused, or the same for every token."""

    def __init__(self, name: str, modules: Sequence[nn.Module]) -> None:
        self.name, self._modules = name, modules
        self.learnt = {}  # each module's first row of output, by its id

    @property
    def key(self) -> Hashable:
        return self.name, *map(id, self._modules)

    @contextmanager
    def watching(self) -> Iterator[None]:
        def record(module: nn.Module, inputs: Any, output: Any) -> None:
            # Detached, since a fit's trial pass builds a graph, which is then used up.
            rows = tree_map_only(Tensor, lambda t: t[:1].detach().clone(), output)
            self.learnt[id(module)] = rows

        with ExitStack() as stack:
            for module in self._modules:
                stack.enter_context(module.register_forward_hook(record))
            yield

    def __call__(self, read: Read, batch: Batch) -> Tensor:
        def repeated(row: Tensor) -> Tensor:
            # A copy, since the user's later hooks may write to it.
            return row.expand(len(batch.tokens), *row.shape[1:]).contiguous().clone()

        def stand_in(rows: Any) -> Callable[..., Any]:
            return lambda *args, **kwargs: tree_map_only(Tensor, repeated, rows)

        ran = (module for module in self._modules if id(module) in self.learnt)
        with replaced((m, "forward", stand_in(self.learnt[id(m)])) for m in ran):
            return read(batch)


def _parts(module: nn.Module, *names: str) -> list[nn.Module]:
    found = (getattr(module, name, None) for name in names)
    return [part for part in found if isinstance(part, nn.Module)]


def needless_modules(model: Model, silent_layers: Sequence[bool], depth: int) -> list[Shortcut]:
    """Replays of the modules that need not run on lone tokens. Any with hooks always run."""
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
        if has_hooks(block.attn) or has_hooks(anatomy.attention_of(block)):
            continue
        if silent:
            groups["silent attention"].append(anatomy.attention_of(block))
            groups["its norm"] += [norm for norm in _parts(block, "ln1") if not has_hooks(norm)]
        else:
            groups["queries and keys"] += _parts(block.attn, "q", "k")
    return [Replay(name, modules) for name, modules in groups.items() if modules]


def _is_tanh_gelu(function: Any, sample: Tensor) -> bool:
    if not callable(function) or "gelu" not in repr(function).lower():
        return False
    if isinstance(function, nn.Module) and (has_hooks(function) or list(function.parameters())):
        return False
    expected = nn.functional.gelu(sample, approximate="tanh")
    return torch.allclose(function(sample.clone()), expected, rtol=0, atol=2e-6)


class FusedGelu(Shortcut):
    """Most blocks write the tanh GELU as eight separate operations."""

    name = "fused GELU"

    def __init__(self, model: Model, memory: MemoryPool) -> None:
        sample = torch.linspace(-5, 5, 101)
        self.changes = [
            (module, name, partial(tanh_gelu, memory=memory))
            for module in anatomy.all_modules(model)
            for name in ("act", "act_fn", "activation_fn")
            if _is_tanh_gelu(vars(module).get(name) or module._modules.get(name), sample)
        ]

    def __call__(self, read: Read, batch: Batch) -> Tensor:
        with replaced(self.changes):
            return read(batch)


class ThroughKernel(Shortcut):
    """Sends the model's linear layers to a kernel."""

    def __init__(self, kernel: Kernel) -> None:
        self.name, self._kernel = f"{kernel.name} kernel", kernel

    def __call__(self, read: Read, batch: Batch) -> Tensor:
        with self._kernel:
            return read(batch)

    def on_trial(self) -> Shortcut:
        return self if type(self._kernel) is Kernel else ThroughKernel(Checked(self._kernel))


def quicker_arithmetic(model: Model, tokens: int) -> list[Shortcut]:
    """The shortcuts that suit any input, for a job of so many tokens."""
    weights = sum(parameter.numel() for _, _, parameter in anatomy.all_parameters(model))
    chooser = kept_while_borrowed(model, "kernels", partial(KernelChooser, weights))
    gelu = FusedGelu(model, chooser.memory)
    found: list[Shortcut] = [gelu] if gelu.changes else []
    on_cpu = anatomy.device_of(model).type == "cpu"
    if on_cpu and anatomy.dtype_of(model) == torch.float32 and anatomy.is_whole(model):
        found.append(ThroughKernel(chooser.for_job(tokens)))
    return found
