"""`tl-bigram cache`."""

import argparse
from typing import Any

from transformer_lens_bigram.cli import treebank_options


def register(commands: Any) -> None:
    parser = commands.add_parser("cache", help="show the space that word states take, or clear it")
    parser.add_argument("--clear", action="store_true", help="remove the word states")
    treebank_options.add_cache(parser)
    parser.set_defaults(run=_cache)


def _cache(args: argparse.Namespace) -> None:
    from tqdm import tqdm

    from transformer_lens_bigram.storage.cache import cache_size, clear_cache, states_folder

    size, verb = (
        (clear_cache(args.cache), "Freed")
        if args.clear
        else (cache_size(args.cache), "Word states take")
    )
    print(f"{verb} {tqdm.format_sizeof(size, 'B')} in {states_folder(args.cache)}")
