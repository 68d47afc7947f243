"""Compares Phasor with transformers in fp32: token ids exactly, log-probabilities within 1e-3.

    python bench/parity.py --text BOOK.txt [--image PHOTO.png] [random] [runs] [MODEL...]

Needs torch, transformers 5, sentencepiece, protobuf and Pillow.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from PIL import Image

TOLERANCE = 1e-3
FP32 = ("--precision", "fp32")
TEXTS = [
    "It was the best of times, it was the worst of times; in 1859 it sold for 12 shillings.",
    "🦙 👩‍👩‍👧 🇯🇵 ❤️ 日本語のテキスト、中文 한국어",
    "one\r\ntwo\r\n\r\n\tthree    four  \n   12  345   ",
]
ORIGINAL = {"factor": 4.0, "original_max_position_embeddings": 32}
SCALINGS: dict[str, dict[str, Any]] = {
    "default": {},
    "linear": {"factor": 4.0},
    "dynamic": {"factor": 4.0},
    "yarn": ORIGINAL,
    "llama3": ORIGINAL | {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "longrope": ORIGINAL | {"short_factor": [1.0, 1.1] * 4, "long_factor": [1.5, 3.5] * 4},
}
RUNS = ["--pos rope", "--pos yarn", "--pos yarn --rope-factor 4", "--model gpt2"]

Result = tuple[str, float]  # what was compared, and the largest difference


class Parity:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch

    def phasor(self, *words: object) -> Any:
        command = [self.options.phasor, *map(str, words), "--json"]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return json.loads(done.stdout.splitlines()[-1])

    def difference(self, name: object, model: Any, row: dict[str, Any], ids: list[int]) -> float:
        rows = self.scratch / "rows.jsonl"
        rows.write_text(json.dumps(row) + "\n")
        ours = self.phasor("score", name, "--data", rows, *FP32)
        if ours["ids"] != ids:
            return float("inf")
        tokens = torch.tensor(ids)
        logprobs = model(tokens[None, :-1]).logits[0].log_softmax(-1).gather(1, tokens[1:, None])
        return float((logprobs[:, 0] - torch.tensor(ours["logprobs"])).abs().max())

    def on_texts(self, name: object, tokenizer: Any) -> float:
        model = hf.AutoModelForCausalLM.from_pretrained(str(name), dtype=torch.float32)
        return max(self.difference(name, model, {"text": t}, tokenizer.encode(t)) for t in TEXTS)

    def language_model(self, name: str) -> Iterator[Result]:
        # AutoTokenizer may rebuild a tokenizer from its class; this one follows tokenizer.json.
        tokenizer = hf.PreTrainedTokenizerFast.from_pretrained(name)
        yield name, self.on_texts(name, tokenizer)
        file = hf.utils.cached_file(name, "tokenizer.json")
        for path in self.options.text:
            ours = self.phasor("tokenizer", "encode", file, "--data", path)["ids"]
            ids = tokenizer.encode(path.read_bytes().decode(), add_special_tokens=False)
            yield f"  {len(ids)} ids of {path.name}", 0 if ours == ids else float("inf")

    def image_model(self, name: str) -> Iterator[Result]:
        model = hf.AutoModelForImageClassification.from_pretrained(name, dtype=torch.float32)
        processor, path = hf.ViTImageProcessorPil.from_pretrained(name), self.scratch / "image.png"
        # At the model's size: Pillow rounds what it resizes to 8 bits, and Phasor does not.
        image = Image.open(self.options.image).convert("RGB").resize([model.config.image_size] * 2)
        image.save(path)
        logprobs = model(**processor(image, return_tensors="pt")).logits[0].log_softmax(-1)
        top = self.phasor("classify", name, path, "--top", len(logprobs), *FP32)["images"][0]["top"]
        same = top[0]["label"] == model.config.id2label[int(logprobs.argmax())]
        ours = torch.tensor([entry["probability"] for entry in top]).log()
        difference = (ours - logprobs.sort(descending=True).values).abs().max()
        yield name, float(difference) if same else float("inf")

    def random(self) -> Iterator[Result]:
        for kind, keys in SCALINGS.items():
            config = hf.LlamaConfig(
                vocab_size=100,
                hidden_size=96,
                intermediate_size=128,
                num_hidden_layers=2,
                num_attention_heads=6,
                num_key_value_heads=2,
                initializer_range=0.15,
                max_position_embeddings=32 if kind == "dynamic" else 128,
                rope_parameters={"rope_type": kind, "rope_theta": 500.0} | keys,
            )
            model, folder = hf.LlamaForCausalLM(config).eval(), self.scratch / kind
            model.save_pretrained(folder, max_shard_size="200KB")
            for length in (20, 120):
                ids = torch.randint(100, (length,)).tolist()
                difference = self.difference(folder, model, {"ids": ids}, ids)
                yield f"random Llama, {kind}, {length} tokens", difference

    def train(self, *words: object) -> Path:
        run, text = self.scratch / "run", self.scratch / "text.txt"
        text.write_text(self.options.text[0].read_text()[:50_000])
        sizes = "--dim 32 --layers 2 --heads 2 --seq-len 128 --batch-size 2 --steps 40".split()
        self.phasor("train", "--data", text, "--out", run, "--overwrite", *sizes, *words)
        return run

    def runs(self) -> Iterator[Result]:
        fixtures = Path(__file__).parent.parent / "tests/fixtures/tokenizer"
        files = [fixtures / name for name in ("split.json", "llama.model", "unigram.model")]
        for kind in ["bytes", "sentencepiece", *files]:
            for words in RUNS:
                run = self.train("--tokenizer", kind, *words.split())
                difference = self.on_texts(run, hf.AutoTokenizer.from_pretrained(run))
                yield f"run with {words}, {Path(str(kind)).name}", difference
        try:
            hf.AutoModelForCausalLM.from_pretrained(self.train("--pos", "tape"))
        except ValueError:
            yield "transformers refuses a TAPE run", 0
        else:
            yield "transformers takes a TAPE run for another model", float("inf")

    def check(self, name: str) -> Iterator[Result]:
        if name in ("random", "runs"):
            return self.random() if name == "random" else self.runs()
        is_vit = hf.AutoConfig.from_pretrained(name).model_type == "vit"
        if is_vit and not self.options.image:
            sys.exit(f"{name} needs --image")
        return self.image_model(name) if is_vit else self.language_model(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+", help="random, runs, a folder or a hub name")
    parser.add_argument("--text", type=Path, action="append", required=True)
    parser.add_argument("--image", type=Path)
    parser.add_argument("--phasor", default="build/phasor")
    options = parser.parse_args()
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.names:
            for what, difference in Parity(options, Path(scratch)).check(name):
                agrees = difference <= TOLERANCE
                print(f"{'ok  ' if agrees else 'FAIL'} {difference:7.1e}  {what}", flush=True)
                failed |= not agrees
    sys.exit(failed)


if __name__ == "__main__":
    main()
