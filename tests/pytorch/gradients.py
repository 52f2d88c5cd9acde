"""Compares each shipped network's outputs and gradients with PyTorch's, in both modes.

The truth is PyTorch in f64. In f32, rounding moves values across the kinks of ReLU and max pooling,
which changes some gradients in any framework. So PyTorch's own f32 error is printed too, and
`--dtype f64` is the strict test.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from models import MODELS, seeded
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
TYPES = {"f32": torch.float32, "f64": torch.float64}


def torch_results(model, x, dtype):
    model.to(dtype).zero_grad()
    x = x.to(dtype).detach().requires_grad_()
    ys = model(x)
    ys = ys if isinstance(ys, list) else [ys]
    dys = [torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).to(y) for y in ys]
    torch.autograd.backward(ys, dys)
    outputs = {f"y{i}": y.detach().clone() for i, y in enumerate(ys)}
    gradients = {path: parameter.grad.clone() for path, parameter in model.named_parameters()}
    return outputs, {"dx": x.grad, **gradients}, dys


def tarn_results(options, folder, x, dys, training):
    arguments = ["--training"] if training else []
    np.save(folder / "x.npy", x.to(TYPES[options.dtype]).cpu().numpy())
    for i, dy in enumerate(dys):
        np.save(folder / f"dy{i}.npy", dy.cpu().numpy())
        arguments += ["--output", f"y{i}.npy", "--grad-output", f"dy{i}.npy"]
    arguments += ["--input", "x.npy", "--grad-input", "dx.npy", "--grad-weights", "dw.safetensors"]
    arguments += [
        "--weights",
        "w.safetensors",
        "--backend",
        options.backend,
        "--dtype",
        options.dtype,
    ]
    subprocess.run([options.tarn, "run", "model.json", *arguments], check=True, cwd=folder)

    def load(name):
        return torch.from_numpy(np.load(folder / f"{name}.npy"))

    return {f"y{i}": load(f"y{i}") for i in range(len(dys))}, {
        "dx": load("dx"),
        **load_file(folder / "dw.safetensors"),
    }


def worst_error(actual, expected):
    """Relative to each tensor's norm, or for one that is only rounding noise, to the others'."""
    assert actual.keys() == expected.keys()
    floor = 1e-2 * torch.stack([value.norm() for value in expected.values()]).median()
    errors = [
        (actual[key].to(value) - value).norm() / max(value.norm(), floor)
        for key, value in expected.items()
    ]
    return torch.stack(errors).max().item()


def check(options, folder, name):
    text = (ROOT / f"configs/{name}.json").read_text()
    text = re.sub(r'"Dropout"(, "p": [^,}]+)?', '"Dropout", "p": 0', text)
    text = re.sub(r'"first_p": [\d.]+', '"first_p": 0', text)
    text = re.sub(r'"\$first_p", [\d.]+', '"$first_p", 0', text)
    (folder / "model.json").write_text(text)
    shape = json.loads(text)["input_shape"][1:]
    if shape[0] == 3 and name != "vit_b_16":
        shape[1:] = [options.size, options.size]
    model = seeded(name).requires_grad_()
    save_file(model.state_dict(), folder / "w.safetensors")
    x = torch.randn(options.batch, *shape).to(options.torch_device)
    model.to(options.torch_device)
    for training in (False, True):
        model.train(training)
        own = torch_results(model, x, torch.float32)
        outputs, gradients, dys = torch_results(model, x, torch.float64)
        ours = tarn_results(options, folder, x, dys, training)
        errors = worst_error(ours[0], outputs), worst_error(ours[1], gradients)
        theirs = worst_error(own[0], outputs), worst_error(own[1], gradients)
        allowed = (
            (1e-10, 1e-8)
            if options.dtype == "f64"
            else (max(1e-4, 4 * theirs[0]), max(3e-2, 4 * theirs[1]))
        )
        if name == "mobilenet_v3_small":
            # Even in f64, PyTorch's Hardsigmoid has one sixth as an f32.
            allowed = [max(limit, 1e-6) for limit in allowed]
        print(
            f"{name}, training {training}: outputs {errors[0]:.1e}, gradients {errors[1]:.1e}; "
            f"PyTorch in f32 {theirs[0]:.1e}, {theirs[1]:.1e}",
            flush=True,
        )
        yield errors[0] <= allowed[0] and errors[1] <= allowed[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--torch-device", default="cpu")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--dtype", default="f32", choices=TYPES)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--size", type=int, default=96)
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = False
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [
            passed
            for name in options.models.split(",")
            for passed in check(options, Path(folder), name)
        ]
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
