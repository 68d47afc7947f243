#!/usr/bin/env python3
"""Time prefill and decoding in Phasor, transformers and llama.cpp, in turn; print a Markdown table.

Run it with a Python that has torch and transformers. Each measurement has a process of its own,
and of llama.cpp's files and kinds of attention the fastest counts.
"""

import argparse
import ctypes.util
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from compare import run

WORDS = [" the", " sea", " and", " a", " ship", " of", " men"]  # a token each


class Case(NamedTuple):
    prompt: int
    decoded: int  # 0 to time the prompt


def phasor(args: argparse.Namespace, case: Case) -> float:
    prompt = "".join(WORDS[i % len(WORDS)] for i in range(case.prompt))
    command = [str(args.phasor.resolve()), "generate", args.model, "--prompt", prompt, "--json"]
    command += ["--max-tokens", str(case.decoded + 1), "--temperature", "0"]
    result = json.loads(run([*command, "--threads", str(args.threads)]).output)
    if result["prompt_tokens"] < case.prompt or len(result["ids"]) <= case.decoded:
        sys.exit("the model read or wrote fewer tokens than the others are timed on")
    return float(result["decoding_tokens_per_s" if case.decoded else "prefill_tokens_per_s"])


def time_transformers(model_path: str, threads: int, case: Case) -> float:
    """In bf16 with fused attention, computing only the last token's logits."""
    import torch
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(threads)
    model = AutoModelForCausalLM.from_pretrained(
        model_path, dtype=torch.bfloat16, attn_implementation="sdpa"
    )
    ids = torch.randint(model.config.vocab_size, (1, case.prompt))
    with torch.inference_mode():
        model(ids[:, :512], logits_to_keep=1)  # warms up
        start = time.perf_counter()
        output = model(ids, logits_to_keep=1)
        if case.decoded:
            start = time.perf_counter()
        for _ in range(case.decoded):
            output = model(output.logits.argmax(-1), past_key_values=output.past_key_values)
    return (case.decoded or case.prompt) / (time.perf_counter() - start)


def transformers(args: argparse.Namespace, case: Case) -> float:
    command = [sys.executable, __file__, args.model, "--threads", str(args.threads)]
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    return float(run([*command, "--peer", *map(str, case)], tcmalloc).output)


def llama_cpp(args: argparse.Namespace, case: Case) -> float:
    sizes = (0, case.decoded, case.prompt) if case.decoded else (case.prompt, 0, 0)
    command = [args.llama_bench, "-m", ",".join(args.gguf), "-t", str(args.threads), "-r", "1"]
    command += [f for pair in zip(("-p", "-n", "-d"), map(str, sizes), strict=True) for f in pair]
    command += ["-fa", args.flash, "-o", "jsonl", *([] if case.decoded else ["--no-warmup"])]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    return max(float(json.loads(line)["avg_ts"]) for line in output.splitlines())


def score_memory(args: argparse.Namespace) -> str:
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as data:
        print(json.dumps({"ids": [i % 251 for i in range(args.score)]}), file=data, flush=True)
        command = [str(args.phasor.resolve()), "score", args.model, "--data", data.name]
        start = time.perf_counter()
        peak = run([*command, "--threads", str(args.threads)]).peak_mib * 2**20 / 1e9
    return f"Scoring {args.score} tokens: {time.perf_counter() - start:.0f} s, {peak:.2f} GB."


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("model", help="a Hugging Face folder")
    add("--gguf", nargs="*", default=[], help="its 16-bit conversions; none skips llama.cpp")
    add("--llama-bench", default="llama-bench", help="llama.cpp's program")
    add("--flash", default="0,1", help="llama.cpp's settings of flash attention")
    add("--prefill", nargs="*", type=int, default=[8192], help="lengths of prompts to time")
    add("--decode", nargs="*", type=int, default=[16, 2048], help="lengths to decode after")
    add("--tokens", type=int, default=64, help="to decode")
    add("--score", type=int, default=32768, help="tokens to score for peak memory; 0 for none")
    add("--rounds", type=int, default=3, help="runs of each side, of which the median counts")
    add("--threads", type=int, default=os.cpu_count(), help="of every side")
    add("--phasor", type=Path, default=Path(__file__).parents[1] / "build/phasor", help="program")
    add("--peer", nargs=2, type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if min(args.rounds, args.tokens) < 1:
        parser.error("--rounds and --tokens must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    if args.peer:
        print(time_transformers(args.model, args.threads, Case(*args.peer)))
        return
    sides = {"Phasor": phasor, "transformers": transformers}
    if args.gguf:
        sides["llama.cpp"] = llama_cpp
    print(f"| tokens/s | {' | '.join(sides)} |\n|---|{'--:|' * len(sides)}")
    for case in [Case(n, 0) for n in args.prefill] + [Case(n, args.tokens) for n in args.decode]:
        rounds = [[side(args, case) for side in sides.values()] for _ in range(args.rounds)]
        ours, *peers = map(statistics.median, zip(*rounds, strict=True))
        cells = [f"{ours:,.0f}", *(f"{peer:,.0f} ({ours / peer:.2f}x)" for peer in peers)]
        name = "decoding after" if case.decoded else "prefill of"
        print(f"| {name} {case.prompt} | {' | '.join(cells)} |", flush=True)
    print(f"\nMedians of {args.rounds} on {args.threads} threads; in brackets, Phasor's ratio.")
    if args.score:
        print(score_memory(args))


if __name__ == "__main__":
    main()
