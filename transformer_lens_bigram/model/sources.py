"""Models by name, so that a sweep holds one at a time, and a worker can load its own."""

import gc
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model import anatomy, loading
from transformer_lens_bigram.model.anatomy import Model
from transformer_lens_bigram.model.checkpoints import load_config
from transformer_lens_bigram.model.devices import own_device
from transformer_lens_bigram.model.hooking import is_hooked
from transformer_lens_bigram.model.identity import ModelIdentity, identify
from transformer_lens_bigram.storage.atomic import PathLike, absolute


@dataclass(frozen=True)
class ModelSource:
    """The arguments of `load_model`, to be used where and when the model is needed."""

    name: PathLike
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    trust_remote_code: bool = False
    tokenizer: PathLike | bool | None = None

    def whence(self) -> dict[str, Any]:
        """The options that say which files to read."""
        return {"revision": self.revision, "trust_remote_code": self.trust_remote_code}


Loadable = Model | ModelSource | PathLike
Loadables = Loadable | Iterable[Loadable] | Mapping[str, Loadable]


@dataclass
class _Slot:
    key: Any = None
    model: Any = None
    identity: Any = None

    def release(self) -> None:
        if self.model is not None:
            self.key = self.model = self.identity = None
            gc.collect()  # a model's hooks refer back to it
            torch.cuda.empty_cache()


_ON_THIS_WORKER = _Slot()


@dataclass(frozen=True, eq=False)
class Handle:
    """A model in hand, or the way to it. `expected` is the identity that it must then have."""

    source: ModelSource | None
    slot: _Slot | None  # None stands for that of whichever worker opens it
    expected: ModelIdentity | None = None

    @property
    def name(self) -> str:
        return str(self.source.name) if self.source else anatomy.name_of(self.open())

    def open(self) -> Model:
        slot = self.slot or _ON_THIS_WORKER
        if self.source is not None and slot.key != (key := (self.source, _stamp(self.source))):
            slot.release()
            device = self.source.device or (None if self.slot else own_device())
            slot.model = loading.load_model(**asdict(replace(self.source, device=device)))
            slot.key = key
        if self.expected is not None:
            slot.identity = slot.identity or identify(slot.model)
            if not self.expected.has_streams_of(slot.identity, exactly=True):
                raise InputError(
                    f"A worker loaded {self.name}, and got other weights. If you edited the model, "
                    "save it to a folder and give that; if it is on the hub, give its revision."
                )
        return slot.model

    def tokenizer(self) -> Any:
        if self.slot or self.source is None:
            return self.open().tokenizer
        return loading.tokenizer_for(self.source.name, self.source.tokenizer, self.source.whence())

    def pinned(self) -> "Handle":
        """A handle by which other workers get exactly the weights that this one has."""
        return self if self.slot else replace(self, expected=identify(self.open()))


def _stamp(source: ModelSource) -> list[tuple[Path, int, int]]:
    """A folder may be trained into again while a worker still holds what it had."""
    files = sorted(file for file in absolute(source.name).glob("*") if file.is_file())
    return [(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]


@contextmanager
def handles(models: Loadables, *, remote: bool) -> Iterator[dict[str, Handle]]:
    """Each model by its name. What was loaded here is let go after the block."""
    several: Any = (
        [models] if isinstance(models, str) or not isinstance(models, Iterable) else models
    )
    slot = None if remote else _Slot()
    found = [
        _handle(one, slot) for one in (several.values() if hasattr(several, "keys") else several)
    ]
    names = list(map(str, several)) if isinstance(several, Mapping) else [h.name for h in found]
    if not found or len(set(names)) < len(found):
        raise InputError("Give each model once, or name them with a dictionary.")
    for handle in found[1:]:  # a typo must not wait for the models before it
        if handle.source:
            load_config(handle.source.name, **handle.source.whence())
    try:
        yield dict(zip(names, found, strict=True))
    finally:
        if slot:
            slot.release()


def folders_of(handles: Iterable[Handle]) -> list[Path]:
    """Those of these models' folders that are on this machine."""
    paths = (absolute(handle.name) for handle in handles)
    return [path for path in paths if (path / "config.json").is_file()]


def _handle(model: Loadable, slot: _Slot | None) -> Handle:
    if isinstance(model, str | os.PathLike | ModelSource):
        return Handle(model if isinstance(model, ModelSource) else ModelSource(model), slot)
    anatomy.require_model(model)
    if slot:
        return Handle(None, _Slot(model=model))
    if is_hooked(model):
        raise InputError("Your hooks cannot follow a model to the workers. Leave out cluster=.")
    if (arguments := loading.arguments_of(model)) is None:
        raise InputError("Workers load the model themselves. Give its name or folder instead.")
    return Handle(ModelSource(**arguments), None, identify(model))
