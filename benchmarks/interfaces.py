"""Time every public function and subcommand, and say how much of that is matrix products.

python benchmarks/interfaces.py DATA JAPANESE_MODEL [--only REGEX]
"""

import argparse
import inspect
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import analysis_cases  # noqa: F401 (it adds its cases)
import torch
from inputs import Inputs
from interface_cases import COMMANDS, FUNCTIONS
from measure import describe_machine

import transformer_lens_bigram as tlb

PRODUCTS = {"aten::mm", "aten::addmm", "aten::bmm", "aten::baddbmm"}
PRODUCTS |= {"mkldnn::_linear_pointwise", "aten::mkldnn_linear_backward_input"}


def profiled(call):
    """The seconds, and those in torch's and oneDNN's products. The profiler adds a little."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        start = time.perf_counter()
        call()
        seconds = time.perf_counter() - start
    events = profile.profiler.kineto_results.events()
    return seconds, sum(event.duration_ns() for event in events if event.name() in PRODUCTS) / 1e9


def whole_process(arguments):
    start = time.perf_counter()
    ran = subprocess.run(list(map(str, arguments)), capture_output=True, text=True)
    if ran.returncode:
        raise SystemExit(ran.stderr)
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("japanese", type=Path)
    parser.add_argument("--only", default="", help="matched against a row's name and input")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    public = {name for name in tlb.__all__ if inspect.isfunction(getattr(tlb, name))}
    if untimed := public - {name for name, _, _ in FUNCTIONS}:
        raise SystemExit(f"No case for {untimed}")
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TL_BIGRAM_CACHE"] = scratch
        inputs = Inputs(args.data, args.japanese, Path(scratch))
        for name, described, prepare in FUNCTIONS:
            if re.search(args.only, f"{name} {described}"):
                seconds, products = profiled(prepare(inputs))
                print(
                    f"| `{name}` | {described} | {seconds:.2f} | {products / seconds:.0%} |",
                    flush=True,
                )
        for name, described, arguments in COMMANDS:
            if re.search(args.only, f"tl-bigram {name} {described}"):
                program = Path(sys.executable).with_name("tl-bigram")
                seconds = whole_process([program, name, *arguments(inputs)])
                print(f"| `tl-bigram {name}` | {described} | {seconds:.1f} |", flush=True)


if __name__ == "__main__":
    main()
