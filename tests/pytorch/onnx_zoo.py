"""Writes networks with seeded weights as ONNX files, from both of PyTorch's exporters."""

import argparse
import sys
import warnings
from pathlib import Path

import timm
import torch
import torchvision
from models import MODELS, with_seeded_weights

PICTURE = (3, 224, 224)
CLIP = (3, 8, 112, 112)


def vision(name, shape=PICTURE, **options):
    return lambda: torchvision.models.get_model(name, **options), shape


def segmenter(name, shape):
    return vision(name, shape, weights_backbone=None)


def from_timm(name):
    return lambda: timm.create_model(name), PICTURE


# Each has a constructor, and the shape of one sample.
TIMED = {
    "resnet18": vision("resnet18"),
    "mobilenet_v2": vision("mobilenet_v2"),
    "mobilenet_v3_small": vision("mobilenet_v3_small"),
    "efficientnet_b0": vision("efficientnet_b0"),
    "squeezenet1_1": vision("squeezenet1_1"),
    "shufflenet_v2_x0_5": vision("shufflenet_v2_x0_5"),
    "regnet_y_400mf": vision("regnet_y_400mf"),
    "densenet121": vision("densenet121"),
    "lraspp": segmenter("lraspp_mobilenet_v3_large", PICTURE),
    "r3d_18": vision("r3d_18", CLIP),
    "convnext_atto": from_timm("convnext_atto"),
    "vit_tiny": from_timm("vit_tiny_patch16_224"),
    "swin_tiny": from_timm("swin_tiny_patch4_window7_224"),
    "unet": (MODELS["unet"], (3, 256, 256)),
    "detector": (MODELS["detector"], (3, 320, 320)),
    "audio": (MODELS["audio"], (1, 8000)),
}

CLASSIFIERS = """alexnet convnext_tiny efficientnet_v2_s maxvit_t mnasnet0_5 resnet50
resnext50_32x4d swin_t swin_v2_t vgg11_bn vit_b_32 wide_resnet50_2"""

# One of every other family in torchvision.
OTHERS = {
    **{name: vision(name) for name in CLASSIFIERS.split()},
    "googlenet": vision("googlenet", init_weights=False),
    "inception_v3": vision("inception_v3", (3, 299, 299), init_weights=False),
    "deeplabv3": segmenter("deeplabv3_mobilenet_v3_large", PICTURE),
    "fcn": segmenter("fcn_resnet50", (3, 128, 128)),
    "mc3_18": vision("mc3_18", CLIP),
    "r2plus1d_18": vision("r2plus1d_18", CLIP),
    "s3d": vision("s3d", (3, 16, 224, 224)),
    "mvit_v1_b": vision("mvit_v1_b", (3, 16, 224, 224)),
    "mvit_v2_s": vision("mvit_v2_s", (3, 16, 224, 224)),
    "swin3d_t": vision("swin3d_t", CLIP),
}


def export(name, exporter, folder):
    """The file has a batch axis of any length. One that exists already is kept."""
    path = Path(folder) / f"{name}.{exporter}.onnx"
    if path.exists():
        return path
    make, shape = {**TIMED, **OTHERS}[name]
    torch.manual_seed(0)
    model = with_seeded_weights(make())
    if name == "efficientnet_v2_s":
        # At full scale it is chaotic, and ONNX Runtime disagrees with itself.
        for layer in model.modules():
            if isinstance(layer, torch.nn.BatchNorm2d):
                layer.weight *= 0.7
    batch = (
        {"dynamic_shapes": ({0: "batch"},), "verbose": False}
        if exporter == "dynamo"
        else {"dynamic_axes": {"x": {0: "batch"}}}
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        example = (torch.rand(2, *shape),)
        dynamo = exporter == "dynamo"
        torch.onnx.export(model, example, path, input_names=["x"], dynamo=dynamo, **batch)
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=TIMED, choices=[*TIMED, *OTHERS])
    parser.add_argument("--exporters", nargs="+", default=["script", "dynamo"])
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for exporter in options.exporters:
        for name in options.models:
            print(export(name, exporter, options.folder), flush=True)


if __name__ == "__main__":
    sys.exit(main())
