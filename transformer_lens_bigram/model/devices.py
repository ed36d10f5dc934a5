"""Which device a model goes on, and how much work fits there at once."""

import getpass
import tempfile
from contextlib import ExitStack
from functools import cache
from itertools import count
from pathlib import Path

import torch

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.model.anatomy import Model, device_of
from transformer_lens_bigram.storage.locks import locked

_CPU_FLOATS, _MOST_FLOATS = 2**26, 2**30
_TEMPORARIES = 16  # how many tensors of a batch's size may be alive together
_HELD_GPU = ExitStack()


def default_device() -> str:
    """TransformerLens's own, which is Apple's MPS only if TRANSFORMERLENS_ALLOW_MPS is 1."""
    try:
        from transformer_lens.utilities import get_device
    except ImportError:  # TransformerLens 2
        from transformer_lens.utils import get_device

    require_sound_device(device := torch.device(get_device()))
    return str(device)


def require_sound_device(device: torch.device) -> None:
    """TransformerLens 3 and 4 only warn of this fault in `linear`, and 2 does not know it."""
    if device.type == "mps" and torch.__version__.startswith("2.8."):
        raise InputError(
            "torch 2.8 gives wrong numbers on MPS. Upgrade torch, or use --device cpu "
            '(device="cpu").'
        )


@cache
def own_device() -> str:
    """For a worker: the first GPU that the fewest of this user's workers on the machine hold."""
    if torch.cuda.device_count() < 2:
        return default_device()
    # By UUID, since each worker may see the GPUs in an order of its own.
    gpus = [torch.cuda.get_device_properties(i).uuid for i in range(torch.cuda.device_count())]
    for turn in count():
        share, index = divmod(turn, len(gpus))
        seat = Path(tempfile.gettempdir(), f"tl-bigram-{getpass.getuser()}-{gpus[index]}-{share}")
        if _HELD_GPU.enter_context(locked(seat, wait=False)):
            break
    return f"cuda:{index}"


def free_bytes(device: torch.device) -> int:
    """Of an accelerator, with what torch holds in reserve."""
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    backend = getattr(torch, device.type, None)
    if backend is None or not hasattr(backend, "mem_get_info"):
        return 4 * _TEMPORARIES * _CPU_FLOATS
    reserve = backend.memory_reserved(device) - backend.memory_allocated(device)
    return backend.mem_get_info(device)[0] + reserve


def batch_floats(model: Model) -> int:
    """The size of a batch's largest tensor. A power of two, so that it seldom differs by run."""
    if (device := device_of(model)).type == "cpu":
        return _CPU_FLOATS
    fitting = max(free_bytes(device) // (4 * _TEMPORARIES), 1)
    return min(_MOST_FLOATS, 1 << fitting.bit_length() - 1)


def rows_that_fit(model: Model, floats_each: int, *, on_cpu: int) -> int:
    """The rows of a batch. A CPU gains nothing past `on_cpu`, nor a GPU past four times that."""
    most = on_cpu * (1 if device_of(model).type == "cpu" else 4)
    return max(1, min(most, batch_floats(model) // floats_each))


def text_tokens(model: Model, *, logits: bool) -> int:
    """The tokens of running text in a batch, with or without the logits of each."""
    if device_of(model).type == "cpu" and not logits:
        return 2048
    stream = (model.cfg.n_layers + 1) * model.cfg.d_model
    return rows_that_fit(model, model.cfg.d_vocab if logits else stream, on_cpu=2048)
