"""Compares `tarn run` with PyTorch on random pooling layers: values, indices and gradients, in f64.

Inputs avoid the three cases where the two differ on purpose (see docs/pooling.md): no window has
two NaNs, Lp gets no negative values, and windows without input are not compared.
"""

import argparse
import json
import math
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F

ROOT = Path(__file__).resolve().parents[2]

FIXED = [
    ({"type": "AvgPool2d", "kernel_size": [3, 4], "strides": [1, 2], "padding": [1, 2]}, [32] * 4),
    ({"type": "AvgPool2d", "kernel_size": [3, 3], "strides": [1, 1], "padding": [1, 1]}, [32] * 4),
]


def random_case(dice):
    """A layer that PyTorch can express, and an input shape."""
    rank = dice.randint(1, 3)
    family = dice.choice(
        ["Avg", "Max"] * 3 + ["Lp", "AdaptiveAvg", "AdaptiveMax", "GlobalAvg", "GlobalMax"]
    )
    layer = {"type": f"{family}Pool{rank}d"}
    spatial = [dice.randint(1, [0, 40, 14, 8][rank]) for _ in range(rank)]
    if family.startswith("Adaptive"):
        layer["output_size"] = [dice.randint(1, length + 3) for length in spatial]
    elif not family.startswith("Global"):
        layer["kernel_size"] = [dice.randint(1, 5) for _ in spatial]
        layer["strides"] = [dice.randint(1, 4) for _ in spatial]
        layer["ceil_mode"] = dice.random() < 0.5
        if family == "Lp":
            layer["p"] = dice.choice([1, 2, 2.5, 3])
            # PyTorch's Lp is an average times the whole kernel, which is no norm in an overhang.
            layer["ceil_mode"] = False
        else:
            layer["padding"] = [dice.randint(0, kernel // 2) for kernel in layer["kernel_size"]]
        if family == "Max":
            layer["dilation"] = [dice.randint(1, 3) for _ in spatial]
        if family == "Avg":
            layer["count_include_pad"] = dice.random() < 0.5
            if rank > 1 and dice.random() < 0.2:
                layer["divisor_override"] = dice.randint(1, 7)
    return layer, [dice.randint(1, 3) for _ in range(dice.randint(1, 2))] + spatial


def torch_pool(layer, x):
    """y, and the indices or None."""
    family, rank = layer["type"][:-6], int(layer["type"][-2])
    options = {key: value for key, value in layer.items() if key != "type"}
    if "strides" in options:
        options["stride"] = options.pop("strides")
    if "p" in options:
        options["norm_type"] = options.pop("p")
    if family.startswith("Global"):
        options["output_size"] = [1] * rank
    if family == "Lp" and rank == 1:
        options["kernel_size"] = options["kernel_size"][0]
    name = family.lower().replace("global", "adaptive").replace("adaptive", "adaptive_")
    function = getattr(F, f"{name}_pool{rank}d")
    return (
        function(x, **options, return_indices=True)
        if "Max" in family
        else (function(x, **options), None)
    )


def random_input(layer, shape, dice):
    numbers = np.random.default_rng(dice.getrandbits(32))
    if "Lp" in layer["type"]:
        return numbers.uniform(0.1, 2, shape)
    x = (
        numbers.integers(-2, 3, shape).astype(float)
        if dice.random() < 0.4
        else numbers.normal(size=shape)
    )
    if dice.random() < 0.3:
        x[numbers.random(shape) < 0.3] = -math.inf
        x.flat[dice.randrange(x.size)] = math.nan
    return x


def has_empty_window(layer, shape):
    return "dilation" in layer and bool(torch_pool(layer, torch.zeros(shape))[0].isinf().any())


def cases(count, seed):
    """Those of the random cases that PyTorch accepts, with its results."""
    dice = random.Random(seed)
    pending = list(FIXED)
    while count > 0:
        layer, shape = pending.pop() if pending else random_case(dice)
        x = torch.tensor(random_input(layer, shape, dice), requires_grad=True)
        try:
            y, indices = torch_pool(layer, x)
        except RuntimeError:
            continue
        if has_empty_window(layer, shape):
            continue
        dy = torch.randn(y.shape, dtype=y.dtype)
        expected = {"y": y.detach(), "dx": torch.autograd.grad(y, x, dy)[0]}
        if indices is not None:
            expected["indices"] = indices
        count -= 1
        yield layer, x.detach(), dy, expected, dice.choice(["channels_first", "channels_last"])


def problem(options, layer, x, dy, expected, layout):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "layer.json").write_text(json.dumps(layer))
        np.save(folder / "x.npy", x.numpy())
        np.save(folder / "dy.npy", dy.numpy())
        command = [
            options.tarn.resolve(),
            "run",
            "layer.json",
            "--backend",
            options.backend,
            "--memory-format",
            layout,
        ]
        command += [
            "--input",
            "x.npy",
            "--output",
            "y.npy",
            "--grad-output",
            "dy.npy",
            "--grad-input",
            "dx.npy",
        ]
        command += ["--indices", "indices.npy"] if "indices" in expected else []
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode != 0:
            return f"{layer} on {list(x.shape)}: {run.stderr}"
        for key, wanted in expected.items():
            got = np.load(folder / f"{key}.npy")
            if got.shape != wanted.shape or not np.allclose(
                got, wanted, 1e-12, 1e-12, equal_nan=True
            ):
                return f"{layer} on {list(x.shape)}: {key} differs"
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", type=Path, default=ROOT / "build/bin/tarn")
    parser.add_argument("--backend", default="reference")
    parser.add_argument("--cases", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    torch.manual_seed(options.seed)
    torch.set_num_threads(1)
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda case: problem(options, *case), cases(options.cases, options.seed))
        problems = [text for text in results if text]
    print(*problems, f"{options.cases - len(problems)} passed, {len(problems)} failed", sep="\n")
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main())
