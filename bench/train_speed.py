#!/usr/bin/env python3
"""Time one PyTorch training step (forward, backward, clip, update); print one line of JSON."""

import argparse
import dataclasses
import functools
import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator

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
SIZES = {  # Phasor's option for each field of a Shape
    "dim": "--dim",
    "layers": "--layers",
    "heads": "--heads",
    "kv_heads": "--kv-heads",
    "ffn": "--ffn",
    "vocab": "--vocab-size",
    "tokens": "--seq-len",
    "batch": "--batch-size",
}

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


def make_optimizers(model: torch.nn.Module, kind: str) -> list[torch.optim.Optimizer]:
    hidden: list[torch.Tensor] = []
    rest: list[torch.Tensor] = []
    for name, parameter in model.named_parameters():
        in_block = ".self_attn." in name or ".mlp." in name
        (hidden if kind == "muon" and in_block else rest).append(parameter)
    adamw = torch.optim.AdamW(rest, 1e-4, fused=True)
    return [adamw, torch.optim.Muon(hidden, 1e-4)] if hidden else [adamw]


def make_step(s: Shape, args: argparse.Namespace) -> Step:
    precision, mode, device = args.precision, args.mode, args.device
    torch.manual_seed(0)
    with torch.device(device):
        model, inputs, targets = model_and_batch(s)
    parameters = list(model.parameters())
    optimizers = make_optimizers(model, args.optimizer)

    def loss(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            return F.cross_entropy(model(inputs).flatten(0, -2).float(), targets.flatten())

    run = torch.compile(loss, mode=COMPILER_MODES[mode]) if COMPILER_MODES[mode] else loss

    def step() -> None:
        if mode == "reduce-overhead":
            torch.compiler.cudagraph_mark_step_begin()
        run(inputs, targets).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        for optimizer in optimizers:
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


def turns(wait: bool) -> Iterator[None]:
    """Once; or, with `wait`, once for each line of input."""
    if wait:
        torch.cuda.empty_cache()
        print("ready", flush=True)
    for _ in sys.stdin if wait else [""]:
        yield


def step_seconds(s: Shape, args: argparse.Namespace) -> Iterator[float]:
    @functools.cache
    def warm_step() -> Step:
        step = make_step(s, args)
        seconds_each(step, 2, args.device)
        return step

    if args.mode != "eager":  # which has nothing to compile, and so holds no memory until its turn
        warm_step()
    for _ in turns(args.wait):
        step, count = warm_step(), 1
        if args.device == "cuda":  # runs of about a fifth of a second
            seconds_each(step, 2, args.device)
            count = max(2, round(0.2 / seconds_each(step, 2, args.device)))
        yield statistics.median(seconds_each(step, count, args.device) for _ in range(args.steps))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("workload", choices=WORKLOADS)
    variant = parser.add_mutually_exclusive_group()
    variant.add_argument("--pos", choices=["rope", "tape", "mixed"])
    variant.add_argument("--model", choices=["group-vit"], help="in place of vit, on digits")
    for field, option in SIZES.items():
        add(option, dest=field, type=int, help="in place of the workload's")
    add("--optimizer", choices=["adamw", "muon"], default="adamw")
    add("--precision", choices=["fp32", "bf16"], default="bf16")
    add("--mode", choices=COMPILER_MODES, default="eager")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--steps", type=int, default=5, help="timed, after a warm-up; on a GPU, runs of steps")
    add("--wait", action="store_true", help="once compiled, print 'ready'; time at each line")
    args = parser.parse_args()
    if args.model and args.workload != "vit":
        parser.error("only the workload vit takes --model")
    s = GROUP_VIT if args.model else WORKLOADS[args.workload]
    sizes = {field: getattr(args, field) for field in SIZES if getattr(args, field) is not None}
    s = dataclasses.replace(s, encoding=args.pos or s.encoding, **sizes)
    if (s.encoding == "mixed") != bool(s.patch_values):
        parser.error("vit takes --pos mixed, and the other workloads rope or tape")
    if min(args.steps, 1, *sizes.values()) < 1:
        parser.error("--steps and the sizes must be at least 1")
    for seconds in step_seconds(s, args):
        result = {"step_s": seconds, "tokens_per_s": s.batch * s.tokens / seconds}
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
