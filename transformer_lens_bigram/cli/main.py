"""The entry point: parses the arguments, and turns a user's mistake into one line."""

import argparse
import gc
import io
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from transformer_lens_bigram.cli import output, report, training
from transformer_lens_bigram.cli.bigram import (
    compare,
    context,
    count,
    evaluate,
    explain,
    fit,
    heads,
    next_words,
    text,
)
from transformer_lens_bigram.cli.paths import check_outputs
from transformer_lens_bigram.cli.probing import (
    agreement,
    arcs,
    cache,
    erase,
    parse,
    probe,
    results,
    surprisal,
    transfer,
)
from transformer_lens_bigram.collector import seldom_collecting
from transformer_lens_bigram.errors import InputError
from transformer_lens_bigram.quoting import visible

_NO_MEMORY = "out of memory|can't allocate memory"
_LESS_MEMORY = {
    "batch_size": "a lower --batch-size",
    "layers": "fewer --layers",
    "processes": "fewer --processes",
    "dtype": "--dtype bfloat16",
    "device": "another --device",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, visible(f"{self.prog}: {message}. See {self.prog} --help.") + "\n")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *args: Any, **kwargs: Any) -> None:
        from importlib.metadata import version

        print(version("transformer_lens_bigram"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="tl-bigram", description="Read bigram knowledge and syntax out of a language model."
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="subcommands", metavar="SUBCOMMAND", required=True)
    bigrams = (next_words, context, count, evaluate, text, explain, fit, heads, compare)
    probing = (parse, probe, results, transfer, arcs, agreement, erase, surprisal)
    for subcommands in (*bigrams, *probing, training, report, cache):
        subcommands.register(commands)
    return parser


@seldom_collecting()
def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    # The libraries' load reports would bury our one-line errors. A user's own setting wins.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # A scheduler's SIGTERM unwinds like Ctrl-C, so that half-written files are removed.
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        check_outputs(args)
        output.form_of(args)
        args.run(args)
        sys.stdout.flush()
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (InputError, OSError) as error:
        print(visible(f"tl-bigram: {error}"), file=sys.stderr)
        return 1
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class of error for it.
        if isinstance(error, RuntimeError) and not re.search(_NO_MEMORY, str(error)):
            raise
        remedies = [remedy for option, remedy in _LESS_MEMORY.items() if option in args]
        advice = ", or ".join(remedies) or "less input at a time"
        print(f"tl-bigram: Out of memory. Try {advice}.", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    finally:
        signal.signal(signal.SIGTERM, before)
    return 0


def run() -> NoReturn:
    """The program. Collecting torch's objects at its exit would take a second."""
    status = main()
    gc.freeze()
    sys.exit(status)
