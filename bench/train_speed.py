#!/usr/bin/env python3
"""Time one PyTorch training step (forward, backward, clip, AdamW); print one line of JSON."""

import argparse
import dataclasses
import json
import statistics
import time

import torch
import torch.nn.functional as F
from models import ImageModel, Shape, TextModel

WORKLOADS = {  # dim, layers, heads, ffn, vocab, tokens, batch
    "arithmetic": Shape(128, 4, 4, 384, 16, 64, 64),
    "small": Shape(384, 6, 6, 1024, 4096, 256, 16),
    "long": Shape(256, 4, 4, 704, 4096, 4096, 1),
    "paper": Shape(768, 12, 12, 3072, 32000, 1024, 1),
    "vit": Shape(192, 9, 3, 512, 100, 64, 64, "mixed", 48),
}


def step_seconds(s: Shape, precision: str, compiled: bool, device: str, steps: int) -> float:
    torch.manual_seed(0)
    model = (ImageModel if s.patch_values else TextModel)(s).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    if s.patch_values:
        inputs = torch.randn(s.batch, s.tokens, s.patch_values, device=device)
        targets = torch.randint(s.vocab, (s.batch,), device=device)
    else:
        inputs, targets = torch.randint(s.vocab, (2, s.batch, s.tokens), device=device)

    def loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=precision == "bf16"):
            return F.cross_entropy(model(inputs).flatten(0, -2).float(), targets.flatten())

    run, times = torch.compile(loss) if compiled else loss, []
    for _ in range(steps + 2):
        start = time.perf_counter()
        run().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("--pos", choices=["rope", "tape", "mixed"])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="bf16")
    parser.add_argument("--mode", choices=["eager", "compiled"], default="eager")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--steps", type=int, default=5, help="timed, after two to warm up")
    args = parser.parse_args()
    s = WORKLOADS[args.workload]
    s = dataclasses.replace(s, encoding=args.pos or s.encoding)
    if (s.encoding == "mixed") != bool(s.patch_values):
        parser.error("vit takes --pos mixed, and the other workloads rope or tape")
    if args.steps < 1:
        parser.error("--steps must be at least 1")
    seconds = step_seconds(s, args.precision, args.mode == "compiled", args.device, args.steps)
    print(json.dumps({"step_s": seconds, "tokens_per_s": s.batch * s.tokens / seconds}))


if __name__ == "__main__":
    main()
