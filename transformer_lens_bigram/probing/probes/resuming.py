"""The folder from which a stopped training run goes on."""

import time
from pathlib import Path
from typing import Any

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.identity import ModelIdentity
from transformer_lens_bigram.probing.probes.recipe import with_current_recipe
from transformer_lens_bigram.probing.probes.trainer import Trainer
from transformer_lens_bigram.probing.states.word_states import Origin
from transformer_lens_bigram.storage.atomic import PathLike, absolute, writing_to
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.storage.tensors import load_header, load_tensors, save_tensors

FORMAT = Format("probes in training", version=1)
PATTERN = "seed-*.safetensors"
_SECONDS_BETWEEN = 10


def _header_of(path: Path) -> dict[str, Any]:
    try:
        return load_header(path, FORMAT)
    except InputError as error:
        raise InputError(f"{error} Remove it, and those probes will be trained again.") from error


def _essence(setting: Any) -> Any:
    """A set of sentences is known by its hash, whatever else is recorded of it."""
    return setting.get("hash", setting) if isinstance(setting, dict) else setting


def require_same_run(folder: PathLike, origin: Origin, settings: dict[str, Any]) -> None:
    """Refuse a folder whose checkpoints differ in the model or in any of these settings."""
    if origin.hooks:
        raise InputError(
            "A run under your own hooks cannot be resumed, since they may differ next time. "
            "Leave out folder=, and save the result."
        )
    for path in absolute(folder).glob(PATTERN):
        saved = _header_of(path)
        earlier = ModelIdentity(**saved["model"])
        earlier.require_same_streams(origin.model, f"The run in {folder}", exactly=True)
        theirs = with_current_recipe(saved["settings"])
        if changed := [n for n in settings if _essence(theirs.get(n)) != _essence(settings[n])]:
            raise InputError(
                f"{folder} holds a run with another {' and '.join(changed)}. Choose a new folder."
            )


class SavedEpoch:
    """One trainer's state at the end of an epoch."""

    def __init__(
        self, folder: PathLike, trainer: Trainer, origin: Origin, settings: dict[str, Any]
    ) -> None:
        layers = "-".join(map(str, trainer.layers))
        self._path: Path = absolute(folder) / f"seed-{trainer.seed}-layers-{layers}.safetensors"
        self._trainer, self._saved_at = trainer, time.monotonic()
        self._header = {"settings": settings, "model": origin.model.record()}
        with writing_to(self._path):
            self._path.parent.mkdir(parents=True, exist_ok=True)
        if self._path.exists():
            require_same_run(folder, origin, settings)  # another run may have begun since
            trainer.load(load_tensors(self._path, FORMAT)[0])

    def update(self) -> None:
        if self._trainer.finished or time.monotonic() - self._saved_at >= _SECONDS_BETWEEN:
            save_tensors(self._path, FORMAT, self._trainer.state, **self._header)
            self._saved_at = time.monotonic()
