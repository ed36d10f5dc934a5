"""The one loop that runs a model over many batches.

A batch holds tokens, and the taps of any intervention. A `read` function runs the model's own
forward pass on it, and takes what the job needs. What makes that quick is a set of shortcuts, each
of which is a guess about the model. The engine tries them once against the plain pass, and keeps
those that change nothing. Between batches, the model is as the user left it.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from jaxtyping import Int
from torch import Tensor

from transformer_lens_bigram.model import anatomy
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.borrowing import dropout_off, replaced
from transformer_lens_bigram.model.hooking import undisturbed
from transformer_lens_bigram.model.identity import kept_while_unchanged
from transformer_lens_bigram.model.taps import Tap, tapped

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What one forward pass runs on. A job's own subclass says what its rows stand for."""

    tokens: Int[Tensor, "row pos"]
    taps: Sequence[Tap] = ()


JobBatch = TypeVar("JobBatch", bound=Batch)
Read = Callable[[Any], Tensor]


class Shortcut(ABC):
    """A cheaper way to get what `read` gives."""

    name: str
    learnt: Any = None  # from the trial's plain pass. It must not refer to the model.

    @abstractmethod
    def __call__(self, read: Read, batch: Any) -> Tensor: ...

    @property
    def key(self) -> Hashable:
        """The same for two shortcuts on one model only if one trial speaks for both."""
        return self.name

    def watching(self) -> AbstractContextManager[None]:
        """The block in which the trial's plain pass runs."""
        return nullcontext()

    def on_trial(self) -> "Shortcut":
        """The form in which it is tried."""
        return self


class Engine:
    """Call it on a batch. `trial` is given a way to read, and uses that on a few tokens.

    If the `job` has a name, its trial is not repeated until a bias, or the start of a weight
    matrix, changes. So nothing else may enter what its shortcuts learn.
    """

    def __init__(
        self,
        model: Model,
        read: Read,
        shortcuts: Sequence[Shortcut],
        trial: Callable[[Read], Tensor],
        job: Hashable = None,
    ) -> None:
        self._model, self._read = model, read
        self._no_dropout = dropout_off(model)
        self.shortcuts: list[Shortcut] = []
        if shortcuts:
            prove, key = partial(self._proven, shortcuts, trial), (job, *(s.key for s in shortcuts))
            proven = (
                prove() if job is None else kept_while_unchanged(model, key, prove, whole=False)
            )
            self.shortcuts = [shortcut for shortcut in shortcuts if shortcut.key in proven]
            for shortcut in self.shortcuts:
                shortcut.learnt = proven[shortcut.key]
            logger.info("Shortcuts in use: %s", ", ".join(s.name for s in self.shortcuts) or "none")

    def __call__(self, batch: Batch) -> Tensor:
        with replaced(self._no_dropout):
            return self._reader(self.shortcuts)(batch)

    def over(self, batches: Iterable[JobBatch]) -> Iterator[tuple[JobBatch, Tensor]]:
        """Each batch, with what was read from it."""
        return ((batch, self(batch)) for batch in batches)

    def _reader(self, shortcuts: Sequence[Shortcut]) -> Read:
        def plainly(batch: Batch) -> Tensor:
            with tapped(self._model, batch.taps):
                return self._read(batch)

        read: Read = plainly
        for shortcut in reversed(shortcuts):
            read = partial(shortcut, read)
        return torch.no_grad()(read)

    def _proven(
        self, candidates: Sequence[Shortcut], trial: Callable[[Read], Tensor]
    ) -> dict[Hashable, Any]:
        """As many of the candidates as leave the trial's result as it was, and what they learnt."""

        def pass_together(shortcuts: list[Shortcut]) -> bool:
            try:
                found = trial(self._reader([shortcut.on_trial() for shortcut in shortcuts]))
            except Exception:  # a wrong guess about the model can fail in any way
                logger.debug("A shortcut raised", exc_info=True)
                return False
            return anatomy.agree(expected, found, anatomy.dtype_of(self._model))

        with undisturbed(self._model):
            with ExitStack() as stack:
                for candidate in candidates:
                    stack.enter_context(candidate.watching())
                expected = trial(self._reader([]))
            kept = list(candidates)
            if not pass_together(kept):
                kept = []
                for candidate in candidates:
                    if pass_together([*kept, candidate]):
                        kept.append(candidate)
        return {shortcut.key: shortcut.learnt for shortcut in kept}
