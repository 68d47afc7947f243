"""compare.py on a GPU. Compiling takes far longer than timing, so PyTorch's processes compile side
by side, and are then timed one at a time."""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import threading
from pathlib import Path
from typing import NamedTuple

from suites import case_options

PEER = Path(__file__).resolve().parent / "train_speed.py"
MODES = ["eager", "compiled", "reduce-overhead"]
LARGE, LARGE_BATCH = "paper", 32


class Job(NamedTuple):
    workload: str
    encoding: str
    mode: str  # or "phasor"

    def options(self, args: argparse.Namespace) -> list[str]:
        batch = ["--batch-size", str(LARGE_BATCH)] if self.workload == LARGE else []
        machine = ["--precision", args.precision, "--device", args.device]
        return [*case_options(self.workload, self.encoding), *batch, *machine]


Speeds = dict[Job, float]


def note(speeds: Speeds, job: Job, output: str) -> None:
    try:
        speeds[job] = float(json.loads(output.splitlines()[-1])["tokens_per_s"])
        print(f"{' '.join(job)}: {speeds[job]:,.0f} tokens/s", file=sys.stderr)
    except (LookupError, TypeError, ValueError):
        print(f"{' '.join(job)}: failed", file=sys.stderr)


def time_peers(speeds: Speeds, jobs: list[Job], args: argparse.Namespace) -> None:
    processes = {
        job: subprocess.Popen(
            [sys.executable, str(PEER), *job.options(args), "--mode", job.mode, "--wait"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"TORCHINDUCTOR_COMPILE_THREADS": "4"} | dict(os.environ),
            text=True,
            start_new_session=True,  # so that its compilers can be ended with it
        )
        for job in jobs
    }

    def end(job: Job) -> None:
        if processes[job].poll() is None:
            os.killpg(processes[job].pid, signal.SIGKILL)

    def await_ready(job: Job) -> None:
        deadline = threading.Timer(args.compile_seconds, end, [job])
        deadline.start()
        any(line == "ready\n" for line in processes[job].stdout or [])
        deadline.cancel()

    try:
        waits = [threading.Thread(target=await_ready, args=[job]) for job in jobs]
        for wait in waits:
            wait.start()
        for wait in waits:
            wait.join()
        # A large model's eager step needs the memory that the others hold.
        for job in sorted(jobs, key=lambda job: (job.workload == LARGE, job.mode == "eager")):
            try:
                note(speeds, job, processes[job].communicate("\n", args.compile_seconds)[0])
            except subprocess.TimeoutExpired:
                end(job)
                note(speeds, job, "")
    finally:
        for job in jobs:
            end(job)


def print_table(speeds: Speeds, cases: list[tuple[str, str]], modes: list[str]) -> None:
    columns = [*modes, "phasor"]
    print(f"| workload | encoding | {' | '.join([*modes, 'Phasor'])} | ratio |")
    print("|---|---|" + "--:|" * (len(columns) + 1))
    ratios = []
    for case in cases:
        *peers, ours = row = [speeds.get(Job(*case, column)) for column in columns]
        best = max(filter(None, peers), default=None)
        cells = [f"{speed:,.0f}" if speed else "failed" for speed in row]
        if ours and best:
            ratios.append(ours / best)
        cells.append(f"{ratios[-1]:.2f}" if ours and best else "")
        print(f"| {' | '.join([*case, *cells])} |")
    print(f"\nTokens/s, with {LARGE} at batch {LARGE_BATCH}. Ratios are to PyTorch's fastest mode.")
    if ratios:
        print(f"Geometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}.")


def compare(cases: list[tuple[str, str]], args: argparse.Namespace) -> None:
    """A job that fails leaves a gap in the table, and a status of 1."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    speeds: Speeds = {}
    jobs = [Job(*case, mode) for case in cases for mode in args.modes]
    # A CUDA graph keeps its activations' memory, so the large ones have the GPU to themselves.
    late = [job for job in jobs if job.workload == LARGE and job.mode == "reduce-overhead"]
    if "compiled" not in args.modes:
        late = []
    try:
        for job in (Job(*case, "phasor") for case in cases):
            command = [str(args.phasor.resolve()), "bench", *job.options(args), "--json"]
            note(speeds, job, subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout)
        time_peers(speeds, [job for job in jobs if job not in late], args)
        time_peers(speeds, late, args)
    finally:
        print_table(speeds, cases, args.modes)
    sys.exit(len(speeds) < len(jobs) + len(cases))
