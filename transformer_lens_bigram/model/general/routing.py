"""Sending a module's input or output through a function, by standing in for its `forward`."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor, nn

Edit = Callable[[Tensor], Tensor]


def _same(values: Tensor) -> Tensor:
    return values


class Route(NamedTuple):
    """`before` edits the module's first input, and `after` its first output."""

    module: nn.Module
    before: Edit = _same
    after: Edit = _same

    def change(self) -> tuple[nn.Module, str, Callable[..., Any]]:
        """For `replaced`. It lies outside accelerate's stand-in, which fetches the weights."""
        inner = self.module.forward

        def forward(*args: Any, **kwargs: Any) -> Any:
            if args:
                args = (self.before(args[0]), *args[1:])
            else:
                name = "hidden_states" if "hidden_states" in kwargs else next(iter(kwargs))
                kwargs[name] = self.before(kwargs[name])
            output = inner(*args, **kwargs)
            if isinstance(output, tuple | list):
                return type(output)([self.after(output[0]), *output[1:]])
            return self.after(output)

        return self.module, "forward", forward


def part_named(owner: nn.Module, *names: str) -> nn.Module | None:
    """The module inside `owner` whose path ends in one of these names. Earlier names win."""
    parts = list(owner.named_modules())
    found = (part for name in names for path, part in parts if f".{path}".endswith(f".{name}"))
    return next(found, None)
