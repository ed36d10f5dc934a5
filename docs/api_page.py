"""The Griffe extension that shows griffe2md the package as its users see it. See `make api`."""

import pkgutil

import griffe

INTRODUCTION = """\
# API reference

`make api` writes this page from the docstrings. It assumes
`import transformer_lens_bigram as tlb`. The [glossary](../definitions/glossary.md) explains the
terms. Tables and figures are numbered as in the papers on [bigrams](../definitions/bigrams.md) and
[probing](../definitions/probing.md).

## Common arguments and results

- A **token** is an id or the [exact text](../guides/look-ups.md#naming-a-token) of one token.
- A **pattern** is a [name](../definitions/bigrams.md#next-words) such as "fl", which keeps only
  block 0's heads, a fitted pattern or its file, or [your own](../guides/patterns.md) function,
  tensor or `Intervention`.
- A **lexicon** is a `Lexicon`, or what `read_lexicon` takes. With none, every token of letters that
  starts a word counts as a word.
- A **checkpoint** is needed only to undo TransformerLens's [weight processing](models.md).
- A **result** prints as text and shows as a table in a notebook. Its `plot` returns a Matplotlib
  figure, and a `path` for that ends in .pdf, .svg or .png. Where it has them, `notes` say what a
  reader of the numbers must know, and `provenance` records the model, data and settings.

## Functions and classes
"""
# These have no underscore because other modules of the package call them. Users need none.
PLUMBING = {
    "BigramCounts": {"forms", "require_model", "require_vocabulary", "token_blocks"},
    "DistanceProbe": {"loss", "scores", "targets"},  # documented under ProbeKind
    "Evaluation": {"plot_precision"},
    "FittedPattern": {"require_model"},
    "Intervention": {"checked", "depends_on_tokens", "for_tokens"},
    "ModelSource": {"whence"},
    "ParsedCorpus": {"fill"},
    "ProbeEvaluation": {"estimates"},
    "Probes": {"require_kind", "states"},
    "Tags": {
        "learn",
        "loss",
        "name",
        "parameters",
        "scores",
        "subspace",
        "tags_of",
        "targets",
        "word_losses",
    },
    "Rows": {"mean", "of"},
    "WordKind": {"loss"},
    "Recipe": {"decay", "epochs", "rank_for", "steps"},
    "WordStates": {"near", "read", "summary"},
    "_Structural": {"pooled"},
}
# Users get instances of these, and of their subclasses, from functions.
NOT_CONSTRUCTED = {"Lexicon", "Result", "Rows", "WordStates"}


def public_objects(package: griffe.Module) -> dict[str, griffe.Object]:
    """What the stub exports, in its order."""
    return {
        name: member.final_target
        for name, member in package.members.items()
        if member.is_alias and member.target_path.startswith(f"{package.name}.")
    }


def methods_of(cls: griffe.Class, public: dict[str, griffe.Object]) -> list[griffe.Object]:
    """Its methods and properties, but for those that a public base class shows."""
    found = {}
    for owner in [cls, *cls.mro()]:
        if owner is not cls and owner.name in public:
            break
        for name, member in owner.members.items():
            if member.is_function or "property" in member.labels:
                found.setdefault(name, member)
    return [member for name, member in found.items() if not name.startswith("_")]


def is_for_users(member: griffe.Object) -> bool:
    return member.name not in PLUMBING.get(member.parent.name, ())


def _spelt_out(default: str | griffe.Expr | None, module: griffe.Module) -> str | None:
    """A default with the values of the package's constants in place of their names."""
    if not isinstance(default, griffe.Expr):
        return default
    if not isinstance(default, griffe.ExprName | griffe.ExprAttribute):
        return "".join(_spelt_out(part, module) for part in default)
    if not default.canonical_path.startswith(f"{module.name}."):
        return str(default)
    try:
        constant = module.modules_collection[default.canonical_path]
    except KeyError:  # Griffe does not see a name that is assigned by unpacking
        return repr(pkgutil.resolve_name(default.canonical_path))
    return str(constant.value if constant.is_attribute else default)


def _plain(section: griffe.DocstringSection) -> griffe.DocstringSection:
    """griffe2md links types and attributes to anchors that GitHub does not make."""
    if isinstance(section, griffe.DocstringSectionReturns):
        lines = [item.description for item in section.value]
        return griffe.DocstringSectionText("\n".join(["**Returns:**", *lines]))
    if isinstance(section, griffe.DocstringSectionText):
        return section
    items = [
        griffe.DocstringParameter(item.name.replace("*", r"\*"), description=item.description)
        for item in section.value
    ]
    return griffe.DocstringSectionParameters(items, title=f"{section.kind.value.capitalize()}:")


def _entry(name: str, source: griffe.Object, public: dict[str, griffe.Object]) -> griffe.Object:
    """A copy under its public name, with no types, and with only the members that users need."""
    entry = type(source)(name, docstring=griffe.Docstring(""))
    sections = source.docstring.parsed if source.docstring else []
    entry.docstring.parsed = [_plain(section) for section in sections]
    if source.is_function:
        for given in (p for p in source.parameters if p.name != "self"):
            default = _spelt_out(given.default, source.package)
            entry.parameters.add(griffe.Parameter(given.name, kind=given.kind, default=default))
    if source.is_class:
        bases = [base.name for base in source.mro()]
        if shown := [base for base in bases if base in public]:
            also = f"It also has the members of `tlb.{shown[0]}`."
            entry.docstring.parsed.append(griffe.DocstringSectionText(also))
        if "__init__" in source.members and NOT_CONSTRUCTED.isdisjoint([source.name, *bases]):
            entry.set_member("__init__", _entry("__init__", source["__init__"], public))
        for method in filter(is_for_users, methods_of(source, public)):
            entry.members[method.name] = _entry(f"{source.name}.{method.name}", method, public)
            entry.members[method.name].parent = entry
    return entry


class PublicNames(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **kwargs: object) -> None:
        public = public_objects(pkg)
        entries = {name: _entry(f"tlb.{name}", source, public) for name, source in public.items()}
        for entry in entries.values():
            entry.parent, entry.public = pkg, True
        pkg.members, pkg.docstring = entries, griffe.Docstring(INTRODUCTION)
