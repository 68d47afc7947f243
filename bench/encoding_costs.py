#!/usr/bin/env python3
"""Time a training step with each encoding against one with RoPE; print a Markdown table.

A run with RoPE comes between every two others, so that drift affects both sides of each ratio.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

GRID = ["axial", "axial-learned", "uniform", "mixed", "spherical", "spherical-learned", "string"]
BLOCKS = ["liere", "comrope"]
ENCODINGS = {
    "vit": [*GRID, "log-polar", *BLOCKS],
    "small": [*GRID, "xpos", "random-rope", "alibi", "t5", "fire", *BLOCKS],
}


def step_seconds(args: argparse.Namespace, workload: str, encoding: str) -> float:
    options = ["--pos", encoding, "--steps", str(args.steps), "--json"]
    output = subprocess.check_output([args.phasor.resolve(), "bench", workload, *options])
    return float(json.loads(output.splitlines()[-1])["step_s"])


def ratios(args: argparse.Namespace, workload: str) -> dict[str, float]:
    rounds: dict[str, list[float]] = {name: [] for name in ENCODINGS[workload] if name in args.pos}
    before = step_seconds(args, workload, "rope")
    for _ in range(args.rounds):
        for name, results in rounds.items():
            seconds, after = (step_seconds(args, workload, pos) for pos in (name, "rope"))
            results.append(2 * seconds / (before + after))
            print(f"{workload} {name}: {seconds:.4f} s, rope {after:.4f} s", file=sys.stderr)
            before = after
    return {name: statistics.median(results) for name, results in rounds.items()}


def main() -> None:
    names = list(dict.fromkeys(name for group in ENCODINGS.values() for name in group))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--workloads", nargs="+", choices=ENCODINGS, default=list(ENCODINGS), help="what to time")
    add("--pos", nargs="+", choices=names, default=names, metavar="NAME", help="the encodings")
    add("--rounds", type=int, default=3, help="ratios of each, of which the median counts")
    add("--steps", type=int, default=5, help="in a run")
    add("--phasor", type=Path, default=Path(__file__).parents[1] / "build/phasor", help="program")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not args.phasor.is_file():
        parser.error(f"{args.phasor} does not exist; run make first")
    columns = [ratios(args, workload) for workload in args.workloads]
    print(f"| encoding | {' | '.join(args.workloads)} |\n|---|{'--:|' * len(columns)}")
    for name in args.pos:
        cells = [f"{column[name] - 1:+.1%}" if name in column else "" for column in columns]
        print(f"| {name} | {' | '.join(cells)} |")
    print(f"\nTime per step beyond RoPE's; medians of {args.rounds} rounds of {args.steps} steps.")


if __name__ == "__main__":
    main()
