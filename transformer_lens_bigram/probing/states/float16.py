"""Word states in 16 bits.

float16 keeps three more bits than bfloat16 but ends at 65,504, which real models pass. So a
vector that is very large or small is kept with a power of two beside it.
"""

from dataclasses import dataclass, replace

import torch
import xxhash
from jaxtyping import Float, Int
from torch import Tensor

from transformer_lens_bigram.errors import InputError


@dataclass(frozen=True)
class Float16States:
    layers: list[int]
    # Words come first, so that a sentence is one read from the disk.
    values: Float[Tensor, "word layer d_model"]
    exponents: Int[Tensor, "word layer"]

    @classmethod
    def empty(
        cls, layers: list[int], words: int, width: int, device: torch.device
    ) -> "Float16States":
        return cls(
            layers,
            torch.empty(words, len(layers), width, dtype=torch.float16, device=device),
            torch.empty(words, len(layers), dtype=torch.int8),
        )

    def checksum(self) -> str:
        hashed = xxhash.xxh3_128(self.values.numpy().data)
        hashed.update(self.exponents.numpy().data)
        return hashed.hexdigest()

    def to(self, device: torch.device) -> "Float16States":
        """The exponents stay on the CPU, where looking at them holds nothing up."""
        return replace(self, values=self.values.to(device))

    def write(self, words: slice, layers: Float[Tensor, "layer word d_model"]) -> None:
        peaks = torch.maximum(layers.amax(2), -layers.amin(2)).T.cpu()
        if not peaks.isfinite().all():
            raise InputError(
                "The model's states are not finite. Load it in float32 or bfloat16, and check "
                "any hooks of your own."
            )
        exponents = torch.frexp(peaks).exponent.clamp(-126, 126)
        exponents[(exponents >= -4) & (exponents <= 15)] = 0
        self.exponents[words] = exponents
        for place, (states, own) in enumerate(zip(layers, exponents.T, strict=True)):
            scaled = (
                states * torch.exp2(-own.float()).to(states.device)[:, None]
                if own.any()
                else states
            )
            self.values[words, place] = scaled

    def read(
        self, wanted: list[int], words: slice, out: Float[Tensor, "layer word d_model"]
    ) -> None:
        places = [self.layers.index(layer) for layer in wanted]
        adjacent = places[-1] - places[0] < len(places)  # a slice needs no copy
        layers = slice(places[0], places[-1] + 1) if adjacent else places
        out.copy_(self.values[words, layers].to(out.device).transpose(0, 1))
        if (exponents := self.exponents.numpy()[words, layers].T).any():
            out.mul_(torch.from_numpy(exponents).float().exp2().to(out.device)[..., None])
