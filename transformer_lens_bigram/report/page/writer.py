"""One HTML file that holds its data, script and style, and may load nothing else."""

import base64
import hashlib
import json
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from string import Template

from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.report.page.contents import contents_of
from transformer_lens_bigram.storage.atomic import (
    PathLike,
    Sources,
    absolute,
    check_writable,
    listed,
    write_text,
)

_SCRIPTS = ("elements", "charts", "followers", "heads", "probing", "trees", "main")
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
    data = json.dumps(contents_of(tops), separators=(",", ":"), allow_nan=False, default=int)
    script, style = "\n".join(_asset(f"{name}.js") for name in _SCRIPTS), _asset("page.css")
    page = Template(_asset("page.html")).substitute(
        version=version("transformer_lens_bigram"),
        data=data.replace("<", "\\u003c"),  # so that no token can end the element
        script=script,
        style=style,
        script_hash=_digest(script),
        style_hash=_digest(style),
    )
    write_text(page, target)
    return target


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text("utf-8")


def _digest(text: str) -> str:
    return base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
