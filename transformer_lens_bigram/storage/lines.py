"""Reading a user's text file as lines."""

import codecs
import io
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from xopen import xopen

from transformer_lens_bigram.errors import InputError, first_line

LONGEST_LINE = 10_000_000

_BLOCK_BYTES = 2**20

_NOT_TEXT = {
    b"version https://git-lfs.github.com/spec/": (
        "is a Git LFS pointer, not the file itself. Fetch that with: git lfs pull"
    ),
    b"{\\rtf": "is in Rich Text Format. Save it as plain text.",
    b"%PDF-": "is a PDF. Save its text as plain text.",
    b"PK\x03\x04": "is a zip archive or an office document. Unpack it, or save it as plain text.",
}


def normalised_lines(text: str) -> list[str]:
    """Lines as they read, whichever editor or system saved them."""
    lines = text.replace("\ufeff", "").replace("\xa0", " ").split("\n")
    # Line by line, since one combining mark puts a whole string on the slow path.
    return [unicodedata.normalize("NFC", line) for line in lines]


def too_long(where: str) -> InputError:
    return InputError(
        f"{where} is longer than the limit of {LONGEST_LINE:,} characters. "
        "Break it into paragraphs or sentences, or if it is JSON, into one object on each line."
    )


def refuse_disguised(path: Path) -> None:
    """Refuse a file whose first bytes show it to be something else, whatever its name."""
    if not path.is_file():  # a pipe can be read only once
        return
    with path.open("rb") as file:
        opening = file.read(64)
    for signature, problem in _NOT_TEXT.items():
        if opening.startswith(signature):
            raise InputError(f"{path} {problem}")


def _remedy(opening: bytes, option: str) -> str:
    """What to do about a file that opens so and does not decode."""
    how = f"{option} (encoding= in Python)"
    if opening.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return f"It is UTF-32: give utf-32 as {how}, or save it as UTF-8."
    if opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return f"It is UTF-16: give utf-16 as {how}, or save it as UTF-8."
    return (
        f"Unpack it if it is an archive, or name its encoding with {how}: cp1252 for Windows' "
        "Western text, cp932 for Shift_JIS, or utf-16-le for UTF-16 with no byte-order mark, say."
    )


def line_blocks(
    path: Path, encoding: str, option: str = "--encoding"
) -> Iterator[tuple[int, list[str]]]:
    """A file's lines, about a megabyte at a time, each block with the number of its first line."""
    try:
        b" ".decode(encoding, "ignore")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8, cp932 or utf-16.") from None
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    number, rest, ended, opening = 1, "", False, b""
    try:
        refuse_disguised(path)
        with xopen(path, "rb", threads=0) as file:
            while not ended:
                ended = not (block := file.read(_BLOCK_BYTES))
                opening = opening or block[:4]
                text = rest + decoder.decode(block, final=ended)
                if number == 1 and "\0" in text[:4096]:
                    number += text.count("\n", 0, text.index("\0"))
                    raise InputError(
                        f"{path}, line {number}: there is a zero byte, so this is damaged or is "
                        f"not plain text. {_remedy(opening, option)}"
                    )
                if len(text.partition("\n")[0]) > LONGEST_LINE:
                    raise too_long(f"{path}, line {number}")
                whole, newline, rest = (text, text, "") if ended else text.rpartition("\n")
                if newline:
                    lines = normalised_lines(whole)
                    yield number, lines
                    number += len(lines)
    except UnicodeError as error:
        before = getattr(error, "object", b"")[: getattr(error, "start", 0)]
        number += before.count(b"\n")
        raise InputError(
            f"{path}, line {number}: this is not {encoding} text. {_remedy(opening, option)}"
        ) from error
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each kind of compression has an error class of its own
        raise InputError(
            f"{path}, line {number}: cannot read on ({first_line(error)}). "
            "Check that the file is whole and readable."
        ) from error
