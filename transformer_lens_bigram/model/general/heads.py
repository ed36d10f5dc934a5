"""Hook points at a block's attention heads, which are found by the names of its linear maps.

A wrong guess does no harm: before any pattern is used, heads must be shown to output their values.
"""

from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint

from transformer_lens_bigram.model.general.routing import Route, part_named

_BY_GROUP = "query_key_value"  # each group of heads has its queries, keys and values together
_JOINT = (_BY_GROUP, "c_attn", "qkv_proj", "Wqkv")
_OUTPUT = ("o_proj", "out_proj", "c_proj", "dense")


class Heads(nn.Module):
    """The hook points of one attention module, which is `wrapped` but is no part of this one."""

    def __init__(self, attention: nn.Module, n_heads: int, d_head: int) -> None:
        super().__init__()
        self._n_heads, self._d_head = n_heads, d_head
        joint = part_named(attention, *_JOINT)
        maps = {role: joint or part_named(attention, f"{role}_proj") for role in "qkv"}
        maps["o"] = part_named(attention, *_OUTPUT)
        self.maps = {role: linear for role, linear in maps.items() if linear is not None}
        norms = {role: part_named(attention, f"{role}_norm", f"{role}_layernorm") for role in "qk"}
        self._norms = {role: norm for role, norm in norms.items() if norm is not None}
        self._by_group = part_named(attention, _BY_GROUP) is not None
        vars(self)["wrapped"] = attention
        for name in ("q", "k", "v", "z", *(f"{role}_normed" for role in self._norms)):
            self.add_module(f"hook_{name}", HookPoint())

    def routes(self, output_point: HookPoint) -> list[Route]:
        if len(self.maps) < 4:
            return []
        if self._is_joint:
            routes = [Route(self.maps["v"], after=self._through_all)]
        else:
            routes = [Route(self.maps[r], after=partial(self._through, r)) for r in "qkv"]
        for role, norm in self._norms.items():
            routes.append(Route(norm, after=self.get_submodule(f"hook_{role}_normed")))
        return [*routes, Route(self.maps["o"], partial(self._through, "z"), output_point)]

    def share_of(self, role: str, columns: Float[Tensor, "... column"]) -> Tensor:
        """Those of a map's outputs that have this role."""
        if role == "o" or not self._is_joint:
            return columns
        return self._split(columns)["qkv".index(role)].flatten(-2)

    @property
    def _is_joint(self) -> bool:
        return self.maps["q"] is self.maps["v"]

    def _split(self, joint: Float[Tensor, "... column"]) -> tuple[Tensor, ...]:
        """Queries, keys and values, each as [..., group, column]."""
        queries = self._n_heads * self._d_head
        keys = (joint.shape[-1] - queries) // 2
        groups = keys // self._d_head if self._by_group else 1
        sizes = [size // groups for size in (queries, keys, keys)]
        return joint.unflatten(-1, (groups, -1)).split(sizes, dim=-1)

    def _through(self, role: str, columns: Float[Tensor, "batch pos column"]) -> Tensor:
        heads = columns.unflatten(-1, (-1, self._d_head))
        return self.get_submodule(f"hook_{role}")(heads).flatten(-2)

    def _through_all(self, joint: Float[Tensor, "batch pos column"]) -> Tensor:
        # Copies, since hooks may write to what they are given.
        parts = zip("qkv", self._split(joint), strict=True)
        hooked = [self._through(r, part.flatten(-2).clone()).view(part.shape) for r, part in parts]
        return torch.cat(hooked, dim=-1).flatten(-2)
