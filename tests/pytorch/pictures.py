"""Compares Tarn's pictures with Pillow's, level for level. Needs Pillow, NumPy and safetensors.

Random pictures are saved in every mode and orientation, then converted, resized and cropped.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from safetensors.numpy import save_file

ROOT = Path(__file__).resolve().parents[2]
MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
FORMS = [
    *(("png", mode, {}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")),
    ("png", "P", {"transparency": 3}),
    *(("jpg", mode, {}) for mode in ("L", "RGB", "CMYK")),
    ("jpg", "RGB", {"progressive": True, "subsampling": 1}),
    ("webp", "RGB", {}),
    ("webp", "RGBA", {}),
    ("webp", "RGBA", {"lossless": True}),
]


def save_random(folder, dice):
    height, width = dice.choice([(dice.randint(1, 90), dice.randint(1, 90))] * 9 + [(420, 3)])
    noise = np.random.default_rng(dice.getrandbits(32)).integers(0, 256, (height, width, 4))
    extension, mode, options = dice.choice(FORMS)
    picture = Image.fromarray(noise.astype(np.uint8))
    picture = picture.convert(mode) if "A" in mode else picture.convert("RGB").convert(mode)
    exif = Image.Exif()
    exif[0x112] = dice.randint(1, 8)
    picture.save(folder / f"in.{extension}", exif=exif, **options)
    return folder / f"in.{extension}"


def agrees(tarn, folder, seed):
    dice = random.Random(seed)
    path = save_random(folder, dice)
    channels = dice.randint(2, 4) if dice.random() < 0.7 else 1
    wanted = ImageOps.exif_transpose(Image.open(path))
    if wanted.mode in ("P", "CMYK"):
        wanted = wanted.convert("RGBA")
    wanted = wanted.convert(MODES[channels])
    settings = {}
    if dice.random() < 0.8:
        size = [dice.randint(1, 120), dice.randint(1, 120)]
        crop = [dice.randint(1, side) for side in size]
        filter_name = dice.choice(["bilinear", "bicubic", "nearest"])
        settings = {"resize": size, "crop": crop, "interpolation": filter_name}
        top, left = (round((side - kept) / 2) for side, kept in zip(size, crop, strict=True))
        wanted = wanted.resize(size[::-1], Image.Resampling[filter_name.upper()])
        wanted = wanted.crop((left, top, left + crop[1], top + crop[0]))
    # With these statistics the layer changes nothing, but it states the channels.
    norm = {"type": "BatchNorm2d", "num_features": channels, "affine": False, "eps": 0}
    (folder / "model.json").write_text(json.dumps({**norm, "picture": settings}))
    save_statistics(folder / "weights", channels)
    files = ["--input", path, "--weights", folder / "weights", "--output", folder / "y.npy"]
    subprocess.run([tarn, "run", folder / "model.json", *files], check=True)
    got = np.round(np.load(folder / "y.npy")[0] * 255).transpose(1, 2, 0)
    return np.array_equal(got, np.atleast_3d(np.asarray(wanted)))


def save_statistics(path, channels):
    ones = np.ones(channels, np.float32)
    save_file({"running_mean": 0 * ones, "running_var": ones}, path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn")
    parser.add_argument("--cases", type=int, default=1000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        seeds = range(options.cases)
        failed = [seed for seed in seeds if not agrees(options.tarn, Path(folder), seed)]
    if failed:
        print("seeds that differ:", *failed)
    print(f"{options.cases - len(failed)} passed, {len(failed)} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
