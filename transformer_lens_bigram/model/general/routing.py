"""Sending a module's input or output through a function, by standing in for its `forward`."""

from collections.abc import Callable, Iterable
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

    def around(self, inner: Callable[..., Any]) -> Callable[..., Any]:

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

        return forward


def changes_for(routes: Iterable[Route]) -> list[tuple[nn.Module, str, Callable[..., Any]]]:
    """For `replaced`. They lie outside accelerate's stand-in, which fetches the weights."""
    forwards: dict[nn.Module, Callable[..., Any]] = {}
    for route in routes:
        forwards[route.module] = route.around(forwards.get(route.module, route.module.forward))
    return [(module, "forward", forward) for module, forward in forwards.items()]


def part_named(owner: nn.Module, *names: str) -> nn.Module | None:
    """The module inside `owner` whose path ends in one of these names. Earlier names win."""
    parts = list(owner.named_modules())
    found = (part for name in names for path, part in parts if f".{path}".endswith(f".{name}"))
    return next(found, None)
