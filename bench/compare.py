#!/usr/bin/env python3
"""Time the training steps of Phasor and of PyTorch at its best, in turn; print a Markdown table.

Run it with a Python that has torch. PyTorch's processes compile once and then wait for their turns.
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
from suites import ENCODINGS, SUITES, USUAL, Case

HERE = Path(__file__).resolve().parent
MODES = ["eager", "compiled"]


class Run(NamedTuple):
    output: bytes
    peak_mib: float


class Process(subprocess.Popen[bytes]):
    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        self.line = shlex.join(command)
        pipe = subprocess.PIPE
        super().__init__(command, stdin=pipe, stdout=pipe, env=dict(os.environ) | environment)

    def answer(self, question: bytes = b"") -> bytes:
        assert self.stdin and self.stdout
        self.stdin.write(question)
        self.stdin.flush()
        return self.stdout.readline() or sys.exit(f"{self.line} failed")

    def finish(self) -> Run:
        assert self.stdin and self.stdout
        self.stdin.close()
        output = self.stdout.read()
        _, status, usage = os.wait4(self.pid, 0)  # only wait4 gives one child's peak memory
        self.returncode = os.waitstatus_to_exitcode(status)
        if self.returncode:
            sys.exit(f"{self.line} failed with status {self.returncode}")
        return Run(output, usage.ru_maxrss / 1024)


def run(command: list[str], preload: str | None = None) -> Run:
    return Process(command, {"LD_PRELOAD": preload} if preload else {}).finish()


def time_case(case: Case, args: argparse.Namespace, tcmalloc: str) -> float:
    """Prints a row and returns its ratio. The sides alternate, so that drift affects all alike."""
    options = ["--precision", args.precision, "--steps", str(args.steps), *case.options]
    peers = {}
    for mode in args.modes:
        command = [sys.executable, str(HERE / "train_speed.py"), *options, "--mode", mode, "--wait"]
        peers[mode] = Process(command, case.environment | {"LD_PRELOAD": tcmalloc})
        peers[mode].answer()
    speeds: dict[str, list[float]] = {mode: [] for mode in peers}
    ours = []
    for _ in range(args.rounds):
        for mode, peer in peers.items():
            speeds[mode].append(json.loads(peer.answer(b"\n"))["tokens_per_s"])
        command = [str(args.phasor.resolve()), "bench", *options, "--device", "cpu", "--json"]
        output, our_peak = Process(command, case.environment).finish()
        ours.append(json.loads(output.splitlines()[-1]))
    their_peak = min(peer.finish().peak_mib for peer in peers.values())
    theirs, mode = max((statistics.median(runs), mode) for mode, runs in speeds.items())
    speed, rate = (
        statistics.median(result[key] for result in ours) for key in ("tokens_per_s", "flops_per_s")
    )
    ceiling = max(result["ceiling_flops_per_s"] for result in ours)
    print(
        f"| {case.label} | {case.encoding} | {theirs:,.0f} ({mode}) | {speed:,.0f} "
        f"| {speed / theirs:.2f} | {rate / ceiling:.0%} of {ceiling / 1e9:,.0f} "
        f"| {their_peak:,.0f} | {our_peak:,.0f} |",
        flush=True,
    )
    return float(speed / theirs)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", nargs="+", choices=ENCODINGS, default=USUAL, help="what to time")
    add("--suites", nargs="+", choices=SUITES, default=["standard"], help="CPU: see suites.py")
    add("--seed", type=int, default=0, help="CPU: of the untuned shapes")
    add("--steps", type=int, default=5, help="CPU: timed in each run")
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
    if args.device == "cuda":
        cases = [(workload, pos) for workload in args.workloads for pos in ENCODINGS[workload]]
        return compare_gpu.compare(cases, args)
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if not tcmalloc:
        sys.exit("PyTorch is at its best with tcmalloc: install libtcmalloc-minimal4")
    for suite in args.suites:
        print(
            f"\n| {suite} | encoding | PyTorch tokens/s | Phasor tokens/s | ratio "
            "| share of the ceiling, GFLOP/s | PyTorch MiB | Phasor MiB |\n"
            "|---|---|--:|--:|--:|--:|--:|--:|"
        )
        chosen = SUITES[suite](args.workloads, args.seed)
        ratios = [time_case(case, args, tcmalloc) for case in chosen]
        print(f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}.")


if __name__ == "__main__":
    main()
