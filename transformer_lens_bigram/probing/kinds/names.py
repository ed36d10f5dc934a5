"""The names of the kinds, for users to give and for results to record."""

import inspect
from typing import Any

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.probing.kinds.kind import ProbeKind, code_hash
from transformer_lens_bigram.probing.kinds.labelled import DepProbe, LabelledProbe
from transformer_lens_bigram.probing.kinds.structural import (
    DepthProbe,
    DistanceProbe,
    SingleLayerProbe,
)
from transformer_lens_bigram.probing.kinds.tags import Tags
from transformer_lens_bigram.storage.user_code import load_definition, names_a_file

KINDS: dict[str, type[ProbeKind]] = {
    "cumulative": DistanceProbe,
    "single": SingleLayerProbe,
    "depth": DepthProbe,
    "labelled": LabelledProbe,
    "depprobe": DepProbe,
    "tags": Tags,
}

Kind = str | ProbeKind | type[ProbeKind]


def resolve_kind(kind: Kind) -> ProbeKind:
    """The kind that a name, `file.py:Name`, a class or an instance stands for."""
    found: Any = kind
    if isinstance(kind, str) and kind.startswith("tags:"):
        label = kind.removeprefix("tags:")
        return Tags(load_definition(label) if names_a_file(label) else label)
    if isinstance(kind, str):
        found = load_definition(kind) if names_a_file(kind) else KINDS.get(kind)
    found = inspect.unwrap(found) if callable(found) else found
    if isinstance(found, type) and issubclass(found, ProbeKind):
        if lacking := sorted(found.__abstractmethods__):
            raise InputError(f"The kind {found.__name__} must define {' and '.join(lacking)}.")
        found = found()
    if not isinstance(found, ProbeKind):
        raise InputError(
            f"kind must be one of {', '.join(KINDS)}, tags:FEATURE, a subclass of ProbeKind, or "
            f"FILE.py:NAME for one, not {kind!r}."
        )
    return found


def kind_record(kind: ProbeKind) -> dict[str, Any]:
    """What results record of a kind. One of the user's own is known by its code too."""
    if type(kind) is Tags and isinstance(kind.label, str):
        return {"kind": kind.name}
    for name, own in KINDS.items():
        if type(kind) is own and own is not Tags:
            return {"kind": name}
    return {"kind": kind.name, "cumulative": kind.cumulative, "kind_code": code_hash(kind)}
