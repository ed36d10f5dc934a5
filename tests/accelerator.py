"""A second device that computes on the CPU, but is as strict as CUDA about where tensors are.

Like Apple's MPS, it has no float64.

Importing this changes torch for the whole process, so its tests run in a process of their own.
"""

from collections import Counter
from types import SimpleNamespace

import torch
from torch.utils import backend_registration
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
memory = SimpleNamespace(free=2**34)
waits = Counter()  # operations for which the host would wait, by name
to_host = SimpleNamespace(values=0)
work = Counter()  # launches of operations that are more than views, and copies to the device
_capturing = []


class _Backend(backend_registration._DummyBackendModule):
    def mem_get_info(self, device):
        return memory.free, memory.free

    def memory_reserved(self, device):
        return 0

    memory_allocated = memory_reserved

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


backend_registration._setup_privateuseone_for_python_backend("sim", _Backend())
DEVICE = torch.device("sim", 0)
torch.__future__.set_overwrite_module_params_on_conversion(True)

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
_COPYING = {aten.copy_, aten._to_copy, aten._copy_from}
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten._unique2, aten.equal, aten.masked_select}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        if inner.dtype == torch.float64:
            raise TypeError("The device has no float64")
        shape = inner.shape, inner.stride(), inner.storage_offset()
        outer = cls._make_wrapper_subclass(cls, *shape, dtype=inner.dtype, device=DEVICE)
        outer.held = inner
        return outer

    @property
    def data(self):
        return OnDevice(self.held)

    @data.setter
    def data(self, other):
        self.held = other.held

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"OnDevice({self.held})"

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _run(operation, *args, **(kwargs or {}))


def _require_one_device(operation, args, kwargs):
    packet = operation.overloadpacket
    operands = [args[0], *args[2:]] if packet in _INDEXING else [args, kwargs]
    tensors = [t for t in tree_leaves(operands) if isinstance(t, torch.Tensor)]
    written = [args[0]] if packet.__name__.endswith("_") else tree_leaves(kwargs.get("out", []))
    hosted = [t for t in tensors if t.is_cpu and (t.ndim or any(t is w for w in written))]
    if (
        hosted
        and packet not in _COPYING
        and any(isinstance(t, OnDevice) for t in tree_leaves([args, kwargs]))
    ):
        raise RuntimeError(f"{operation} was given tensors on two devices")


def _run(operation, *args, **kwargs):
    packet = operation.overloadpacket
    _require_one_device(operation, args, kwargs)
    if packet is aten._copy_from:
        return _run(aten.copy_.default, args[1], args[0])
    given = {
        id(getattr(t, "held", t)): t
        for t in tree_leaves([args, kwargs])
        if isinstance(t, torch.Tensor)
    }
    leaves = torch.device(kwargs.get("device") or DEVICE).type == "cpu"
    masks = packet in _INDEXING and any(
        isinstance(i, OnDevice) and i.dtype == torch.bool for i in args[1]
    )
    if (packet is aten._to_copy and leaves) or (packet is aten.copy_ and args[0].is_cpu):
        if kwargs.get("dtype", args[0].dtype) == torch.float64:
            raise TypeError("The device has no float64 to convert to")
        waits["copy"] += 1
        to_host.values += args[0].numel()
    elif packet in _WAITING or masks:
        waits[packet.__name__] += 1

    def inside(value):
        return (
            torch.device("cpu")
            if isinstance(value, torch.device)
            else getattr(value, "held", value)
        )

    def outside(value):
        if not isinstance(value, torch.Tensor) or leaves:
            return value
        if operation._schema.is_mutable and id(value) in given:
            return given[id(value)]
        return OnDevice(value)

    inputs = tree_map(inside, args), tree_map(inside, kwargs)
    result = operation(*inputs[0], **inputs[1])
    if not (operation.is_view or leaves or packet.__name__.startswith("empty")):
        from_host = any(t.is_cpu and t.ndim for t in given.values())
        work["copies" if from_host else "launches"] += 1
        if _capturing:
            _capturing[0].record(operation, inputs, result, from_host)
    return tree_map(outside, result)


class Graph:
    """Like a CUDA graph, it repeats operations on the same memory, and cannot involve the host."""

    def __init__(self, run):
        self._steps, before = [], waits.total()
        _capturing.append(self)
        try:
            run()
        finally:
            _capturing.clear()
        assert waits.total() == before, "A graph cannot wait for the device"

    def record(self, operation, inputs, result, from_host):
        assert not from_host, f"A graph cannot copy from the host, as {operation} does"
        self._steps.append((operation, inputs, result))

    def pool(self):
        return None

    def replay(self):
        work["launches"] += 1
        for operation, (args, kwargs), result in self._steps:
            fresh = operation(*args, **kwargs)
            for old, new in zip(tree_leaves(result), tree_leaves(fresh), strict=True):
                if old is not new:
                    old.copy_(new)


_LIBRARY = torch.library.Library("aten", "IMPL")
for _operation in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten._copy_from.default,
    aten.arange.start_step,
    aten.linspace.default,
):
    _LIBRARY.impl(_operation, lambda *a, _op=_operation, **k: _run(_op, *a, **k), "PrivateUse1")
