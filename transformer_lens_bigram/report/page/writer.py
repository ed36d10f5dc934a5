"""One HTML file that holds its data, script and style, and may load nothing else."""

import base64
import hashlib
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import visible
from transformer_lens_bigram.report.page.blocks import MOST_ROWS
from transformer_lens_bigram.report.page.contents import sections_of
from transformer_lens_bigram.storage.atomic import (
    PathLike,
    Sources,
    absolute,
    check_writable,
    listed,
    write_text,
)

_MARK = b'<meta name="generator" content="transformer_lens_bigram'


def write_report(folders: Sources, path: PathLike | None = None) -> Path:
    """Write one self-contained HTML page of saved results, and return its path.

    Args:
        folders: One or more folders of results, from the commands or from `save_results`.
        path: The file to write. By default, report.html in the first folder.
    """
    tops = [absolute(folder) for folder in listed(folders)]
    if (stray := [top for top in tops if not top.is_dir()]) or not tops:
        raise InputError(f"There is no folder {stray[0] if tops else 'to report on'}.")
    target = check_writable(tops[0] / "report.html" if path is None else path)
    if target.exists() and _MARK not in target.read_bytes()[:1000]:
        raise InputError(f"{target} exists and is no report. Choose another name with --out.")
    sections, script = list(sections_of(tops)), _asset("page.js")
    templates = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, finalize=_visible
    )
    templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    page = templates.from_string(_asset("page.html")).render(
        version=version("transformer_lens_bigram"),
        sections=sections,
        models=list(dict.fromkeys(a.facts["Model"] for s in sections for a in s.articles)),
        most_rows=MOST_ROWS,
        script=Markup(script),
        style=Markup(_asset("page.css")),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    write_text(page, target)
    return target


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _visible(value: object) -> object:
    """Beside escaping, which the template does: no text may hide or reorder its neighbours."""
    return visible(value) if type(value) is str else value
