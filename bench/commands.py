#!/usr/bin/env python3
"""Time Phasor's commands on a usual input and on one ten times as large; print a Markdown table.

The inputs are made from a book and from noise. Needs GNU time, numpy, Pillow and sentencepiece.
"""

import argparse
import json
import os
import shlex
import tempfile
import time
from pathlib import Path

import numpy as np
import sentencepiece
from compare import HERE, Process
from PIL import Image

MODELS = [
    "train --data text-1.txt --tokenizer tokenizer-1 --dim 128 --steps 20 --out llm",
    "train --task addition --steps 20 --out adder",
    "train --model vit --data images-1 --steps 5 --out vit",
    "train --model frame-vit --data fields-1 --steps 5 --out field",
]
ONCE = "--steps 1 --batch-size 2 --eval-every 0"
# A label, the usual input, the usual {n}, and the command. The first two make the models' inputs.
COMMANDS = """\
`tokenizer train`|1 MB|1|tokenizer train --data text-{n}.txt --out tokenizer-{n}
`simulate advection`|100 runs|1|simulate advection --trajectories {n}00,4,4 --out fields-{n}
`simulate kolmogorov`|4 runs of 100 frames|100|simulate kolmogorov --trajectories 2,1,1 \
    --spin-up 0 --frames {n} --out flow-{n}
start-up||1|encodings
`tokenizer encode`|1 MB|1|tokenizer encode tokenizer-1 --data text-{n}.txt
`prepare`|1 MB|1|prepare --data text-{n}.txt --tokenizer tokenizer-1 --out shards-{n}
decoding JPEGs|500 files|1|train --model vit --data images-{n} {once} --out decoded-{n}
augmenting|2,000 images|10|train --model vit --data images-1 --dim 16 --layers 1 --batch-size 200 \
    --steps {n} --crop-area 0.3 --color-jitter 0.3 --mixup 1 --rotate any --out augmented-{n}
a step and a checkpoint|7M weights|4|train --task addition --dim 384 --layers {n} \
    --optimizer adamw {once} --out big-{n}
loading it|7M weights|4|generate big-{n} --prompt 1+1= --max-tokens 1
prefill|1,000 words|1|generate llm --max-tokens 1 --prompt @prompt-{n}.txt
decoding|1,000 tokens|1000|generate llm --prompt The --max-tokens {n}
`eval perplexity`|20,000 tokens|20000|eval perplexity llm --data text-10.txt --max-tokens {n}
`eval addition`|1,000 sums|10|eval addition adder --problems {n}
`eval passkey`|50 prompts|10|eval passkey llm --trials {n}
`eval scrolls`|4 reports|4|eval scrolls llm --task gov_report --data reports-1.jsonl \
    --max-tokens 64 --examples {n}
ROUGE|40 summaries of 600 words|1|eval scrolls --task gov_report --data reports-{n}.jsonl \
    --predictions summaries-{n}.json
`eval accuracy`|500 files|1|eval accuracy vit --data images-{n}
`eval symmetry`|8 images|8|eval symmetry vit --data images-1 --examples {n}
`eval rollout`|10 runs|10|eval rollout field --data fields-1/train.npy --examples {n}
`compare`|2 runs|1|compare --task addition --pos rope,tape --seeds {n} --problems 5 {once} \
    --out study-{n}
`report`|2 runs|1|report study-{n}
"""


class Writer:
    """Draws a book's words. One in fifty is new, so that no cache of words can hold them all."""

    def __init__(self, book: Path) -> None:
        self.words = np.array(book.read_text().split(), dtype=object)
        self.random = np.random.default_rng(0)

    def draw(self, count: int) -> str:
        words = self.random.choice(self.words, count)
        words[::50] += self.random.choice(self.words, len(words[::50]))
        words[19::20] += "\n"
        return " ".join(words).replace("\n ", "\n")

    def write(self, name: str, megabytes: int) -> None:
        with open(name, "w") as file:
            while file.tell() < megabytes * 1e6:
                file.write(self.draw(20_000))


def make_inputs(writer: Writer, n: int) -> None:
    writer.write(f"text-{n}.txt", n)
    Path(f"prompt-{n}.txt").write_text(writer.draw(1000 * n))
    rows = [
        {"id": str(i), "input": writer.draw(5000), "output": writer.draw(600 * n)}
        for i in range(40)
    ]
    Path(f"reports-{n}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    summaries = {row["id"]: writer.draw(600 * n) for row in rows}
    Path(f"summaries-{n}.json").write_text(json.dumps(summaries))
    for i in range(500 * n):
        folder = Path(f"images-{n}/{i % 10}")
        folder.mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(writer.random.integers(256, size=(12, 16, 3), dtype=np.uint8))
        picture.resize((256, 192)).save(folder / f"{i}.jpg")


def timed(program: Path, line: str) -> tuple[float, float]:
    """Seconds and MiB. A word that begins with @ stands for that file's text."""
    words = [Path(w[1:]).read_text() if w[0] == "@" else w for w in shlex.split(line)]
    start = time.perf_counter()
    # A child of this process would count this one's memory as its own.
    Process(["time", "-f", "%M", "-o", "peak", str(program), *words], {}).finish()
    return time.perf_counter() - start, int(Path("peak").read_text()) / 1024


def race_sentencepiece(program: Path, writer: Writer, megabytes: int) -> str:
    """The library, which needs its input in memory, gets the lines of the first 50 MB."""
    threads = len(os.sched_getaffinity(0))
    writer.write("corpus.txt", megabytes)
    options = f"--tokenizer tokenizer-10 --threads {threads}"
    seconds, peak_mib = timed(program, f"prepare --data corpus.txt {options} --out corpus")
    library = sentencepiece.SentencePieceProcessor("tokenizer-10/tokenizer.model")
    with open("corpus.txt", "rb") as file:
        lines = file.readlines(50_000_000)
    start = time.perf_counter()
    library.encode(lines, num_threads=threads)
    theirs = sum(map(len, lines)) / 1e6 / (time.perf_counter() - start)
    return (
        f"`prepare` on {megabytes} MB: {megabytes / seconds:.0f} MB/s in {peak_mib:.0f} MiB. "
        f"SentencePiece's batch encoder: {theirs:.1f} MB/s. Both on {threads} threads."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("book", type=Path, help="a text file")
    parser.add_argument("--phasor", type=Path, default=HERE.parent / "build" / "phasor")
    parser.add_argument("--megabytes", type=int, default=1000, help="of the corpus to prepare")
    args = parser.parse_args()
    program, writer = args.phasor.resolve(), Writer(args.book)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for n in (1, 10):
            make_inputs(writer, n)
        print("| command | usual input | seconds | at 10 times | MiB | at 10 times |")
        print("|---|---|--:|--:|--:|--:|")
        for number, row in enumerate(COMMANDS.splitlines()):
            label, size, usual, line = row.split("|")
            for model in MODELS if number == 2 else []:
                timed(program, model)
            lines = (line.format(n=n * int(usual), once=ONCE) for n in (1, 10))
            (fast, low), (slow, high) = (timed(program, line) for line in lines)
            cells = f"{fast:.2f} | {slow:.2f} | {low:.0f} | {high:.0f}"
            print(f"| {label} | {size} | {cells} |", flush=True)
        print(f"\n{race_sentencepiece(program, writer, args.megabytes)}")


if __name__ == "__main__":
    main()
