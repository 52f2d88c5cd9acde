"""Compares the shipped networks with PyTorch. Needs torchvision and safetensors.

By default all run on seeded weights. With photographs as arguments, pretrained ResNets are
downloaded and run on those instead, which also needs timm and transformers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import OrderedDict
from pathlib import Path

import numpy as np
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

ROOT = Path(__file__).resolve().parents[2]

# The error allowed, as a fraction of the largest logit.
TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 8e-2}


def lenet():
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(1, 6, 5),
            relu1=nn.ReLU(),
            pool1=nn.MaxPool2d(2),
            conv2=nn.Conv2d(6, 16, 5),
            relu2=nn.ReLU(),
            pool2=nn.MaxPool2d(2),
            flatten=nn.Flatten(),
            fc1=nn.Linear(400, 120),
            relu3=nn.ReLU(),
            fc2=nn.Linear(120, 84),
            relu4=nn.ReLU(),
            fc3=nn.Linear(84, 10),
        )
    )


MODELS = {
    "lenet": lenet,
    "alexnet": torchvision.models.alexnet,
    "vgg16": torchvision.models.vgg16,
    "googlenet": lambda: torchvision.models.googlenet(aux_logits=False, init_weights=False),
    "mobilenet_v2": torchvision.models.mobilenet_v2,
    "resnet18": torchvision.models.resnet18,
    "resnet50": torchvision.models.resnet50,
}


def seeded(name):
    """With weights that keep the signal alive, so that every layer shows in the logits."""
    torch.manual_seed(0)
    model = MODELS[name]().eval().requires_grad_(False)
    for module in model.modules():
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(module.weight, a=0.5)
        if isinstance(module, nn.BatchNorm2d):
            for scale in (module.weight, module.running_var):
                scale.uniform_(0.5, 1.5)
            for shift in (module.bias, module.running_mean):
                shift.uniform_(-0.1, 0.1)
    return model


def run_tarn(options, folder, name, weights, x, dtype="f32"):
    if isinstance(x, torch.Tensor):
        np.save(folder / "x.npy", x.numpy())
        x = folder / "x.npy"
    command = [
        options.tarn,
        "run",
        ROOT / f"configs/{name}.json",
        "--weights",
        weights,
        "--input",
        x,
    ]
    subprocess.run(
        [*command, "--output", folder / "y.npy", "--backend", options.backend, "--dtype", dtype],
        check=True,
    )
    return torch.from_numpy(np.load(folder / "y.npy"))


def seeded_errors(options, folder):
    for name in options.models.split(","):
        model = seeded(name)
        x = torch.randn((2, 1, 32, 32) if name == "lenet" else (2, 3, 224, 224))
        expected = model(x)
        save_file(model.state_dict(), folder / "weights.safetensors")
        for dtype in options.dtypes.split(","):
            y = run_tarn(options, folder, name, folder / "weights.safetensors", x, dtype)
            yield (
                f"{name} {dtype}, relative",
                (y - expected).abs().max() / expected.abs().max(),
                TOLERANCES[dtype],
            )


def pretrained():
    """Each config's checkpoint, and its own library's logits as a function of a picture."""
    import timm
    import transformers

    for name in ("resnet18", "resnet50"):
        model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
        yield name, lambda picture, model=model, prepare=prepare: model(prepare(picture)[None])
    model = transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    prepare = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50", backend="pil")
    yield (
        "microsoft_resnet50",
        lambda picture: model(**prepare(picture, return_tensors="pt")).logits,
    )


def pretrained_errors(options, folder):
    from huggingface_hub import hf_hub_download
    from PIL import Image, ImageOps

    torch.set_grad_enabled(False)
    for name, logits in pretrained():
        checkpoint = json.loads((ROOT / f"configs/{name}.json").read_text())["checkpoint"]["name"]
        weights = hf_hub_download(checkpoint, "model.safetensors")
        for photograph in options.photographs:
            expected = logits(ImageOps.exif_transpose(Image.open(photograph)).convert("RGB"))
            y = run_tarn(options, folder, name, weights, photograph)
            yield f"{name} {photograph.name}", (y - expected).abs().max(), 1e-3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, nargs="*")
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--models", default=",".join(MODELS))
    parser.add_argument("--dtypes", default="f32")
    options = parser.parse_args()
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        errors = pretrained_errors if options.photographs else seeded_errors
        for what, error, allowed in errors(options, Path(folder)):
            outcomes.append(bool(error <= allowed))
            print(f"{what}: error {error:.2g}, allowed {allowed:g}", flush=True)
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
