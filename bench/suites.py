"""What compare.py times. Both sides take the same options."""

import random
import tempfile
from collections.abc import Callable
from typing import NamedTuple

TEXT = ["rope", "tape"]
ENCODINGS = {"arithmetic": TEXT, "small": TEXT, "long": TEXT, "paper": TEXT, "vit": ["mixed"]}
USUAL = list(ENCODINGS)
ENCODINGS["group-vit"] = ["none"]
AVX2 = {
    "PHASOR_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    # PyTorch crashes on code that it has cached for another instruction set.
    "TORCHINDUCTOR_CACHE_DIR": f"{tempfile.gettempdir()}/torchinductor_avx2",
}


class Case(NamedTuple):
    label: str
    encoding: str
    options: list[str]
    environment: dict[str, str] = {}


def case_options(workload: str, encoding: str) -> list[str]:
    """For `phasor bench` and train_speed.py alike."""
    return (
        ["vit", "--model", workload] if workload == "group-vit" else [workload, "--pos", encoding]
    )


def workloads(names: list[str], options: str = "", avx2: bool = False) -> list[Case]:
    return [
        Case(f"`{name}`", pos, [*case_options(name, pos), *options.split()], AVX2 if avx2 else {})
        for name in names
        for pos in ENCODINGS[name]
    ]


def untuned(seed: int) -> list[Case]:
    """Odd lengths and vocabularies; in turn with grouped heads, batch 1 and one thread."""
    draw = random.Random(seed)
    cases = []
    for number, width in enumerate(draw.sample([24, 40, 48, 80, 96, 128], 6)):
        grouped, alone, one_thread = (number % 3 == turn for turn in range(3))
        heads = 2 * draw.randint(1, max(1, 192 // width))
        length = draw.randrange(33, 1200 if alone else 400, 2)
        sizes = {
            "dim": heads * width,
            "layers": draw.randint(2, 5),
            "heads": heads,
            "kv-heads": heads // 2 if grouped else heads,
            "ffn": 2 * round(heads * width * draw.uniform(1, 2)),
            "vocab-size": draw.randrange(101, 6000, 2),
            "seq-len": length,
            "batch-size": 1 if alone else draw.randint(2, 3000 // length),
        }
        pos = "rope" if grouped else TEXT[number % 2]
        options = [word for name, size in sizes.items() for word in (f"--{name}", str(size))]
        label = ", ".join(map(str, sizes.values())) + ("; one thread" if one_thread else "")
        threads = {"OMP_NUM_THREADS": "1"} if one_thread else {}
        cases.append(Case(label, pos, ["small", "--pos", pos, *options], threads))
    return cases


SUITES: dict[str, Callable[[list[str], int], list[Case]]] = {
    "standard": lambda names, _: workloads(names),
    "untuned": lambda _, seed: untuned(seed),
    "muon": lambda names, _: workloads(names, "--optimizer muon"),
    "fp32": lambda names, _: workloads(names, "--precision fp32"),
    # AVX2 has no bf16 products, so fp32 is the best of both sides.
    "avx2": lambda names, _: workloads(names, "--precision fp32", avx2=True),
}
