"""Trains with `tarn train` and with PyTorch from one recipe, and compares weights and statistics.

`--dtype f64` is the strict test. With `--fashion-mnist FOLDER`, PyTorch alone trains the network
of configs/fashion_mnist.json with that file's recipe, and prints its accuracy.
"""

import argparse
import gzip
import json
import math
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from models import named
from safetensors.torch import load_file, save_file
from torch import nn
from torch.optim import lr_scheduler

ROOT = Path(__file__).resolve().parents[2]
TYPES = {"f32": torch.float32, "f64": torch.float64}
SAMPLES, CLASSES, SIDE = 22, 3, 6
SGD = {"type": "SGD", "lr": 0.05, "momentum": 0.9}

# Each is a kind of target, and its changes to the recipe in `check`.
CASES = [
    ("labels", {}),
    ("labels", {"optimizer": {"type": "SGD", "lr": 0.1}}),
    ("labels", {"optimizer": {**SGD, "dampening": 0.3, "weight_decay": 0.1}}),
    ("labels", {"optimizer": {**SGD, "nesterov": True}}),
    ("labels", {"optimizer": {"type": "Adam", "lr": 0.01, "weight_decay": 0.1}}),
    ("labels", {"optimizer": {"type": "AdamW", "lr": 0.01, "betas": [0.8, 0.9], "eps": 1e-3}}),
    ("labels", {"schedule": {"type": "Constant", "warmup_steps": 4}}),
    ("labels", {"schedule": {"type": "Cosine", "warmup_steps": 3, "eta_min": 1e-4}}),
    ("labels", {"schedule": {"type": "Step", "step_size": 2, "gamma": 0.3}}),
    ("labels", {"schedule": "OneCycle", "optimizer": {"type": "AdamW", "lr": 0.02}}),
    ("labels", {"schedule": {"type": "OneCycle", "pct_start": 0.5}, "optimizer": SGD}),
    ("labels", {"clip_norm": 0.2, "accumulate": 2, "optimizer": SGD, "schedule": "Cosine"}),
    ("labels", {"groups": [{"only": "norms_and_biases", "weight_decay": 0.5, "lr_factor": 3}]}),
    ("ignored", {"loss": {"type": "CrossEntropy", "weight": [1, 2, 3], "label_smoothing": 0.2}}),
    ("pixels", {"loss": {"type": "CrossEntropy", "weight": [1, 2, 3], "label_smoothing": 0.1}}),
    ("soft", {"loss": {"type": "CrossEntropy", "weight": [1, 2, 3], "label_smoothing": 0.1}}),
    ("soft", {"loss": {"type": "BCEWithLogits", "weight": [3, 1, 2], "pos_weight": [1, 2, 3]}}),
    ("soft", {"loss": "MSE", "optimizer": SGD}),
    ("soft", {"loss": "L1", "optimizer": SGD}),
    ("soft", {"loss": {"type": "Huber", "delta": 0.4}, "optimizer": SGD}),
]


def type_and_settings(recipe, key, default):
    part = recipe.get(key, default)
    settings = {"type": part} if isinstance(part, str) else dict(part)
    return settings.pop("type"), settings


def torch_loss(recipe, like):
    kind, settings = type_and_settings(recipe, "loss", "CrossEntropy")
    lists = {key: like.new_tensor(value) for key, value in settings.items() if "weight" in key}
    return getattr(nn, f"{kind}Loss")(**{**settings, **lists})


def torch_optimizer(recipe, model):
    kind, settings = type_and_settings(recipe, "optimizer", "AdamW")
    groups = [{"params": list(model.parameters())}]
    for group in recipe.get("groups", []):
        assert group["only"] == "norms_and_biases"
        small = {
            "params": [each for each in model.parameters() if each.ndim == 1],
            "lr": settings.get("lr", 1e-3) * group.get("lr_factor", 1),
            "weight_decay": group["weight_decay"],
        }
        groups = [{"params": [each for each in model.parameters() if each.ndim > 1]}, small]
    return getattr(torch.optim, kind)(groups, **settings)


def torch_schedule(recipe, optimizer, per_epoch):
    kind, settings = type_and_settings(recipe, "schedule", "Constant")
    total = recipe["epochs"] * per_epoch
    warmup = settings.pop("warmup_steps", 0)
    if kind == "OneCycle":
        return lr_scheduler.OneCycleLR(optimizer, optimizer.defaults["lr"], total, **settings)
    if kind == "Step":
        return lr_scheduler.StepLR(optimizer, settings["step_size"] * per_epoch, settings["gamma"])
    if kind == "Cosine":
        main = lr_scheduler.CosineAnnealingLR(optimizer, total - warmup, **settings)
    else:
        main = lr_scheduler.ConstantLR(optimizer, 1)
    if warmup == 0:
        return main
    rising = lr_scheduler.LinearLR(optimizer, 1 / warmup, total_iters=warmup - 1)
    return lr_scheduler.SequentialLR(optimizer, [rising, main], [warmup])


def torch_epochs(recipe, model, x, y):
    """Yields after each epoch."""
    batch = recipe["batch"]
    per_update = batch * recipe.get("accumulate", 1)
    flip = recipe.get("augmentation", {}).get("horizontal_flip", 0)
    loss, optimizer = torch_loss(recipe, x), torch_optimizer(recipe, model)
    schedule = torch_schedule(recipe, optimizer, math.ceil(len(x) / per_update))
    for epoch in range(1, recipe["epochs"] + 1):
        model.train()
        order = torch.randperm(len(x)) if recipe.get("shuffle", True) else torch.arange(len(x))
        for update in order.split(per_update):
            optimizer.zero_grad()
            for rows in update.split(batch):
                flips = torch.rand(len(rows), 1, 1, 1, device=x.device) < flip
                inputs = torch.where(flips, x[rows].flip(-1), x[rows])
                (loss(model(inputs), y[rows]) * len(rows) / len(update)).backward()
            if "clip_norm" in recipe:
                nn.utils.clip_grad_norm_(model.parameters(), recipe["clip_norm"])
            optimizer.step()
            schedule.step()
        yield epoch


def torch_layer(layer):
    settings = {key: value for key, value in layer.items() if key not in ("name", "type")}
    if layer["type"] != "Unit":
        return getattr(nn, layer["type"])(**settings)
    conv = nn.Conv2d(layer["in"], layer["out"], 3, padding=1, bias=False)
    return named(conv=conv, bn=nn.BatchNorm2d(layer["out"]), relu=nn.ReLU())


def torch_model(file):
    return named(**{layer["name"]: torch_layer(layer) for layer in file["layers"]})


def small_layers(per_pixel):
    def conv(name, inputs, outputs, **more):
        sizes = {"in_channels": inputs, "out_channels": outputs, "kernel_size": 3, "padding": 1}
        return {"name": name, "type": "Conv2d", **sizes, **more}

    layers = [
        conv("conv", 2, 8, bias=False),
        {"name": "bn", "type": "BatchNorm2d", "num_features": 8},
        {"name": "act", "type": "GELU"},
    ]
    if per_pixel:
        return [*layers, conv("head", 8, CLASSES)]
    head = {"name": "head", "type": "Linear", "in_features": 8 * SIDE**2, "out_features": CLASSES}
    return [*layers, {"name": "flatten", "type": "Flatten"}, head]


def targets_of(kind, dtype):
    if kind == "soft":
        return torch.randn(SAMPLES, CLASSES, dtype=dtype).softmax(1)
    labels = torch.randint(CLASSES, (SAMPLES, SIDE, SIDE) if kind == "pixels" else (SAMPLES,))
    if kind != "labels":
        labels.view(-1)[::5] = -100
    return labels


def check(options, folder, kind, changes):
    torch.manual_seed(0)
    dtype = TYPES[options.dtype]
    recipe = {"epochs": 3, "batch": 8, "shuffle": False, **changes}
    file = {"type": "Sequential", "training": recipe, "layers": small_layers(kind == "pixels")}
    model = torch_model(file).to(dtype)
    x, y = torch.randn(SAMPLES, 2, SIDE, SIDE, dtype=dtype), targets_of(kind, dtype)
    (folder / "model.json").write_text(json.dumps(file))
    save_file(model.state_dict(), folder / "start.safetensors")
    np.save(folder / "x.npy", x.numpy())
    np.save(folder / "y.npy", y.numpy())
    command = "train model.json --data x.npy --labels y.npy --weights start.safetensors "
    command += f"--output end.safetensors --backend {options.backend} --dtype {options.dtype}"
    subprocess.run([options.tarn, *command.split()], check=True, cwd=folder, stdout=subprocess.PIPE)

    list(torch_epochs(recipe, model, x, y))
    ours, theirs = load_file(folder / "end.safetensors"), model.state_dict()
    torch_model(file).load_state_dict(ours, strict=True)
    error = torch.stack([(ours[key] - theirs[key]).abs().max().double() for key in theirs]).max()
    print(f"{error:.1e}  {kind} {json.dumps(changes)}", flush=True)
    return bool(error <= (1e-11 if options.dtype == "f64" else 1e-4))


def fashion_mnist(options):
    file = json.loads((ROOT / "configs/fashion_mnist.json").read_text())

    def read(name, header):
        data = gzip.decompress((options.fashion_mnist / f"{name}-ubyte.gz").read_bytes())
        return torch.tensor(np.frombuffer(data, np.uint8, offset=header)).to(options.torch_device)

    def read_set(name):
        pixels = read(f"{name}-images-idx3", 16).view(-1, 1, 28, 28) / 255
        x = (pixels - file["picture"]["mean"]) / file["picture"]["std"]
        return x, read(f"{name}-labels-idx1", 8).long()

    torch.manual_seed(options.seed)
    model = torch_model(file).to(options.torch_device, memory_format=torch.channels_last)
    x, labels = read_set("t10k")
    start = time.monotonic()
    for epoch in torch_epochs(file["training"], model, *read_set("train")):
        with torch.no_grad():
            guesses = torch.cat([model.eval()(part).argmax(1) for part in x.split(250)])
        accuracy = (guesses == labels).float().mean()
        print(f"epoch {epoch}: {accuracy:.2%} after {time.monotonic() - start:.0f} s", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--dtype", default="f64", choices=TYPES)
    parser.add_argument("--fashion-mnist", type=Path, metavar="FOLDER")
    parser.add_argument("--torch-device", default="cpu", help="for Fashion-MNIST")
    parser.add_argument("--seed", type=int, default=0, help="for Fashion-MNIST")
    options = parser.parse_args()
    if options.fashion_mnist:
        return fashion_mnist(options)
    options.tarn = Path(options.tarn).resolve()
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [check(options, Path(folder), *case) for case in CASES]
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
