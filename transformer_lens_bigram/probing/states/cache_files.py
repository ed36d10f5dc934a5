"""The files of the cache. Each holds the states of some sentences of about the same length.

Results map these files, and Windows neither replaces nor removes a mapped file. So if one has to be
made again and cannot be removed, the new one is its next edition: KEY.1.safetensors, and so on.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
import xxhash
from tqdm.auto import tqdm

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model, device_of
from transformer_lens_bigram.model.fast.slicing import runs_of
from transformer_lens_bigram.model.identity import stream_tolerance
from transformer_lens_bigram.probing.states.extraction import Extractor
from transformer_lens_bigram.probing.states.float16 import Float16States
from transformer_lens_bigram.probing.states.word_states import Origin
from transformer_lens_bigram.storage.header import Format
from transformer_lens_bigram.storage.tensors import map_tensors, save_tensors
from transformer_lens_bigram.treebank.alignment import Aligned

FORMAT = Format("word states", version=1)
_FILE_VALUES = 2**27


@dataclass(frozen=True)
class CacheFile:
    path: Path
    members: list[int]
    tokens: list[Aligned]

    @property
    def words(self) -> int:
        return sum(len(sentence.ranges) for sentence in self.tokens)

    def stored(self, model: Model) -> Float16States | None:
        """The file's states, if it is whole and the model still gives them."""
        try:
            states, checksum = _load(self._edition(max(self._editions(), default=0)))
        except InputError:  # not there yet, or cut short
            return None
        # This reads the file in order, which also spares the disk the shuffled reads of training.
        return states if states.checksum() == checksum and self._is_current(model, states) else None

    def extract(
        self, model: Model, layers: list[int], extractor: Extractor, bar: tqdm
    ) -> Float16States:
        # Filled where the model is, and copied to the host once.
        states = Float16States.empty(layers, self.words, model.cfg.d_model, device_of(model))
        done = 0
        for pooled in extractor.states(self.tokens, layers):
            states.write(slice(done, done := done + pooled.shape[1]), pooled)
            bar.update(pooled.shape[1])
        return states.to(torch.device("cpu"))

    def save(self, states: Float16States, origin: Origin) -> Float16States:
        """Give the same states, mapped from the file. It does not touch the model."""
        tensors = {"values": states.values, "exponents": states.exponents}
        checksum = states.checksum()
        save_tensors(
            path := self._vacated(),
            FORMAT,
            tensors,
            model=origin.model.record(),
            layers=states.layers,
            checksum=checksum,
        )
        mapped, found = _load(path)
        return mapped if found == checksum else states  # another run may have replaced the file

    def _edition(self, number: int) -> Path:
        return self.path.with_suffix(f".{number}.safetensors") if number else self.path

    def _editions(self) -> list[int]:
        files = self.path.parent.glob(f"{self.path.stem}*.safetensors")
        numbers = (file.stem.partition(".")[2] or "0" for file in files)
        return [int(number) for number in numbers if number.isdecimal()]

    def _vacated(self) -> Path:
        """The name for a new edition, once the old ones that can go are gone."""
        for number in self._editions():
            with suppress(PermissionError):
                self._edition(number).unlink(missing_ok=True)
        return self._edition(max(self._editions(), default=-1) + 1)

    def _is_current(self, model: Model, states: Float16States) -> bool:
        """The file's name covers the weights. Its longest sentence shows any other kind of edit."""
        deepest = states.layers[-1:]
        (fresh,) = next(Extractor(model).states(self.tokens[-1:], deepest))
        states.read(deepest, slice(-len(fresh), None), kept := torch.empty_like(fresh)[None])
        allowed = 2 * stream_tolerance(model) * fresh.norm(dim=1)
        return bool(((kept[0] - fresh).norm(dim=1) <= allowed).all())


def _load(path: Path) -> tuple[Float16States, str | None]:
    tensors, fields = map_tensors(path, FORMAT)
    return Float16States(fields["layers"], **tensors), fields.get("checksum")


def plan_files(sentences: dict[int, Aligned], folder: Path, origin: Origin) -> list[CacheFile]:
    """A file is named for the weights and the tokens, and not for the layers that it holds."""
    blocks, width, _ = origin.model.sizes
    most_tokens = min(max(_FILE_VALUES // ((blocks + 1) * width), 2048), 2**15)
    order, files = sorted(sentences, key=lambda index: len(sentences[index].ids)), []
    for run in runs_of([len(sentences[index].ids) for index in order], most_tokens):
        tokens = [sentences[index] for index in order[run]]
        key = xxhash.xxh3_128(str(origin.model.digest).encode())
        for sentence in tokens:
            key.update(b"%d %d" % (len(sentence.ids), len(sentence.ranges)))
            key.update(sentence.ids.tobytes() + sentence.ranges.tobytes())
        files.append(CacheFile(folder / f"{key.hexdigest()}.safetensors", order[run], tokens))
    return files
