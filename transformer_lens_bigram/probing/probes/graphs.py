"""Replaying a step's many small operations as one CUDA graph."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

from transformer_lens_bigram.model.anatomy import agree

logger = logging.getLogger(__name__)

_CHECKED_REPLAYS = 2


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def captured(run: Callable[[], None], device: torch.device, pool: Any) -> Any:
    """A graph of what `run` launches. Graphs of one `pool` share their temporary memory."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):
        run()  # libraries set themselves up on a stream's first use, which cannot be captured
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            run()
        finally:
            graph.capture_end()
    torch.cuda.current_stream(device).wait_stream(stream)
    return graph


class Graphed:
    """A function of a tensor and an option that changes nothing, and gives tensors by name.

    There is a graph for each shape and option. Its first replays are compared with the function,
    and if one differs or fails, the function is used from then on. Use each result before the next
    call, and make a new one whenever a tensor that the function reads is replaced.
    """

    def __init__(self, function: Callable[[Tensor, Any], dict[str, Tensor]]) -> None:
        self._function, self._is_sound = function, True
        self._graphs: dict[Hashable, tuple[Any, Tensor, list[str]]] = {}
        self._results: dict[str, Tensor] = {}
        self._uses = Counter[Hashable]()

    def __call__(self, given: Tensor, option: Hashable) -> dict[str, Tensor]:
        key = given.shape, option
        self._uses[key] += 1
        if not (self._is_sound and can_capture(given.device)) or self._uses[key] == 1:
            return self._function(given, option)
        if self._uses[key] > 1 + _CHECKED_REPLAYS:
            return self._replayed(key, given)
        expected = self._function(given, option)
        try:
            if key not in self._graphs:
                self._capture(key, given.clone(), option, expected)
            found = self._replayed(key, given)
            self._is_sound = all(agree(expected[n], found[n], torch.float32) for n in expected)
        except RuntimeError:
            logger.debug("A CUDA graph raised", exc_info=True)
            self._is_sound = False
        if not self._is_sound:
            logger.warning("Training goes on without CUDA graphs, which do not work here.")
        return expected

    def _capture(
        self, key: Hashable, held: Tensor, option: Hashable, like: dict[str, Tensor]
    ) -> None:
        self._results = {name: torch.empty_like(own) for name, own in like.items()} | self._results

        def run() -> None:
            for name, result in self._function(held, option).items():
                self._results[name].copy_(result)

        pool = next((graph.pool() for graph, _, _ in self._graphs.values()), None)
        self._graphs[key] = captured(run, held.device, pool), held, list(like)

    def _replayed(self, key: Hashable, given: Tensor) -> dict[str, Tensor]:
        graph, held, names = self._graphs[key]
        held.copy_(given)
        graph.replay()
        return {name: self._results[name] for name in names}
