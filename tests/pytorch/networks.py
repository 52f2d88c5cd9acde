"""Compares the shipped networks that have one output with PyTorch, compiled for inference.

It needs torchvision and safetensors.
By default all run on seeded weights. With photographs as arguments, pretrained ResNets are
downloaded and run on those instead, which also needs timm and transformers.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from models import MODELS, seeded
from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]

# The error allowed, as a fraction of the largest logit.
TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 8e-2}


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
        x = torch.randn(
            2, *json.loads((ROOT / f"configs/{name}.json").read_text())["input_shape"][1:]
        )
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
    parser.add_argument("--models", default=",".join(name for name in MODELS if name != "detector"))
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
