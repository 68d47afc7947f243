#!/usr/bin/env python3
"""Time the training steps of Phasor and of PyTorch at its best, in turn; print a Markdown table.

Run it with a Python that has torch. Each measurement has a process of its own.
"""

import argparse
import ctypes.util
import json
import os
import shlex
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import compare_gpu

HERE = Path(__file__).resolve().parent
TEXT = ["rope", "tape"]
ENCODINGS = {"arithmetic": TEXT, "small": TEXT, "long": TEXT, "paper": TEXT, "vit": ["mixed"]}
USUAL = list(ENCODINGS)
ENCODINGS["group-vit"] = ["none"]
MODES = ["eager", "compiled"]


class Result(NamedTuple):
    tokens_per_s: float
    peak_mib: float


class Run(NamedTuple):
    output: bytes
    peak_mib: float


def run(command: list[str], preload: str | None = None) -> Run:
    environment = os.environ | ({"LD_PRELOAD": preload} if preload else {})
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)  # only wait4 gives one child's peak memory
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"{shlex.join(command)} failed with status {process.returncode}")
    return Run(output, usage.ru_maxrss / 1024)


def measure(command: list[str], preload: str | None) -> Result:
    output, peak_mib = run(command, preload)
    try:
        return Result(float(json.loads(output.splitlines()[-1])["tokens_per_s"]), peak_mib)
    except (LookupError, TypeError, ValueError):
        sys.exit(f"{shlex.join(command)} did not end with a JSON line that has tokens_per_s")


def medians(
    args: argparse.Namespace, workload: str, encoding: str, tcmalloc: str | None
) -> dict[str, Result]:
    """For Phasor and each mode of PyTorch. They alternate, so that drift affects all alike."""
    case = compare_gpu.case_options(workload, encoding)
    case += ["--precision", args.precision, "--device", args.device]
    peer = [sys.executable, str(HERE / "train_speed.py"), *case]
    commands = {mode: [*peer, "--mode", mode] for mode in args.modes}
    commands["phasor"] = [str(args.phasor.resolve()), "bench", *case, "--json"]
    runs: dict[str, list[Result]] = {name: [] for name in commands}
    for _ in range(args.rounds):
        for name, command in commands.items():
            result = measure(command, None if name == "phasor" else tcmalloc)
            print(
                f"{workload} {encoding} {name}: {result.tokens_per_s:,.0f} tokens/s",
                file=sys.stderr,
            )
            runs[name].append(result)
    return {
        name: Result(*map(statistics.median, zip(*results, strict=True)))
        for name, results in runs.items()
    }


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", nargs="+", choices=ENCODINGS, default=USUAL, help="what to time")
    add("--modes", nargs="*", choices=compare_gpu.MODES, help="of PyTorch; by default all")
    add("--rounds", type=int, default=3, help="CPU: runs of each side; the median counts")
    add("--compile-seconds", type=float, default=200, help="GPU: after which a mode has failed")
    add("--precision", choices=["fp32", "bf16"], default="bf16", help="of both sides")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="of both sides")
    add("--phasor", type=Path, default=HERE.parent / "build" / "phasor", help="the program")
    args = parser.parse_args()
    if args.modes is None:
        args.modes = compare_gpu.MODES if args.device == "cuda" else MODES
    if args.device == "cpu" and not (args.modes and set(args.modes) <= set(MODES)):
        parser.error(f"on the CPU, --modes takes {' or '.join(MODES)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not args.phasor.is_file():
        parser.error(f"{args.phasor} does not exist; run make first")
    return args


def main() -> None:
    args = parse_arguments()
    cases = [(workload, pos) for workload in args.workloads for pos in ENCODINGS[workload]]
    if args.device == "cuda":
        return compare_gpu.compare(cases, args)
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal") or ctypes.util.find_library("tcmalloc")
    if not tcmalloc:
        print("PyTorch is faster with tcmalloc: install libtcmalloc-minimal4", file=sys.stderr)
    table = [
        "| workload | encoding | PyTorch mode | PyTorch tokens/s | Phasor tokens/s | ratio "
        "| PyTorch MiB | Phasor MiB |",
        "|---|---|---|--:|--:|--:|--:|--:|",
    ]
    ratios = []
    try:
        for workload, encoding in cases:
            results = medians(args, workload, encoding, tcmalloc)
            ours = results.pop("phasor")
            mode, peer = max(results.items(), key=lambda item: item[1].tokens_per_s)
            ratios.append(ours.tokens_per_s / peer.tokens_per_s)
            table.append(
                f"| {workload} | {encoding} | {mode} | {peer.tokens_per_s:,.0f} "
                f"| {ours.tokens_per_s:,.0f} | {ratios[-1]:.2f} "
                f"| {peer.peak_mib:,.0f} | {ours.peak_mib:,.0f} |"
            )
    finally:  # a late failure keeps the rows so far
        if ratios:
            print("\n".join(table))
    print(
        f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}. "
        f"Medians of {args.rounds} on {args.device} in {args.precision}; "
        f"PyTorch {'with' if tcmalloc else 'without'} tcmalloc; MiB is peak resident memory."
    )


if __name__ == "__main__":
    main()
