#!/usr/bin/env python3
"""Time one PyTorch training step (forward, backward, clip, AdamW); print one line of JSON."""

import argparse
import dataclasses
import json
import statistics
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from group_vit import GroupShape, GroupVit
from models import ImageModel, Shape, TextModel

WORKLOADS = {  # dim, layers, heads, ffn, vocab, tokens, batch
    "arithmetic": Shape(128, 4, 4, 384, 16, 64, 64),
    "small": Shape(384, 6, 6, 1024, 4096, 256, 16),
    "long": Shape(256, 4, 4, 704, 4096, 4096, 1),
    "paper": Shape(768, 12, 12, 3072, 32000, 1024, 1),
    "vit": Shape(192, 9, 3, 512, 100, 64, 64, "mixed", 48),
}
DIGITS = GroupShape()
GROUP_VIT = Shape(DIGITS.dim, 2, DIGITS.heads, DIGITS.ffn, DIGITS.classes, 49, 64, "none")
COMPILER_MODES = {"eager": None, "compiled": "default", "reduce-overhead": "reduce-overhead"}

Step = Callable[[], None]


def model_and_batch(s: Shape) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    labels = torch.randint(s.vocab, (s.batch,))
    if s.encoding == GROUP_VIT.encoding:
        pixels = torch.randn(s.batch, DIGITS.side, DIGITS.side, DIGITS.channels)
        return GroupVit(DIGITS), pixels, labels
    if s.patch_values:
        return ImageModel(s), torch.randn(s.batch, s.tokens, s.patch_values), labels
    inputs, targets = torch.randint(s.vocab, (2, s.batch, s.tokens))
    return TextModel(s), inputs, targets


def make_step(s: Shape, precision: str, mode: str, device: str) -> Step:
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs, targets = model_and_batch(s)
    parameters = list(model.parameters())
    optimizer = torch.optim.AdamW(parameters, 1e-4, fused=True)

    def loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            return F.cross_entropy(model(inputs).flatten(0, -2).float(), targets.flatten())

    run = torch.compile(loss, mode=COMPILER_MODES[mode]) if COMPILER_MODES[mode] else loss

    def step() -> None:
        if mode == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        run(inputs, targets).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return step


def seconds_each(step: Step, count: int, device: str) -> float:
    """The host may run ahead of a GPU between the first step and the last."""
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    for _ in range(count):
        step()
    wait()
    return (time.perf_counter() - start) / count


def await_turn() -> None:
    torch.cuda.empty_cache()
    print("ready", flush=True)
    if not sys.stdin.readline():
        sys.exit("no turn was given")


def step_seconds(s: Shape, args: argparse.Namespace) -> float:
    if args.wait and args.mode == "eager":  # has nothing to compile, so it holds no memory
        await_turn()
    step = make_step(s, args.precision, args.mode, args.device)
    seconds_each(step, 2, args.device)
    if args.wait and args.mode != "eager":
        await_turn()
    count = 1
    if args.device == "cuda":  # runs of about a fifth of a second
        seconds_each(step, 2, args.device)
        count = max(2, round(0.2 / seconds_each(step, 2, args.device)))
    return statistics.median(seconds_each(step, count, args.device) for _ in range(args.steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workload", choices=WORKLOADS)
    variant = parser.add_mutually_exclusive_group()
    variant.add_argument("--pos", choices=["rope", "tape", "mixed"])
    variant.add_argument("--model", choices=["group-vit"], help="in place of vit, on digits")
    add("--batch-size", type=int, help="in place of the workload's")
    add("--precision", choices=["fp32", "bf16"], default="bf16")
    add("--mode", choices=COMPILER_MODES, default="eager")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--steps", type=int, default=5, help="timed, after a warm-up; on a GPU, runs of steps")
    add("--wait", action="store_true", help="once compiled, print 'ready' and wait for a line")
    args = parser.parse_args()
    if args.model and args.workload != "vit":
        parser.error("only the workload vit takes --model")
    s = GROUP_VIT if args.model else WORKLOADS[args.workload]
    s = dataclasses.replace(s, encoding=args.pos or s.encoding, batch=args.batch_size or s.batch)
    if (s.encoding == "mixed") != bool(s.patch_values):
        parser.error("vit takes --pos mixed, and the other workloads rope or tape")
    if args.steps < 1 or s.batch < 1:
        parser.error("--steps and --batch-size must be at least 1")
    seconds = step_seconds(s, args)
    print(json.dumps({"step_s": seconds, "tokens_per_s": s.batch * s.tokens / seconds}))


if __name__ == "__main__":
    main()
