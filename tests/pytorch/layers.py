"""Compares each layer's outputs and gradients with PyTorch's, in both modes and both layouts."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
SIZES = {1: (9,), 2: (6, 7), 3: (4, 5, 6)}
IMAGE = (2, 4, 6, 7)
SEQUENCE = (5, 3, 8)


def spatial_cases(rank):
    shape = (2, 4, *SIZES[rank])
    channels = {"in_channels": 4, "out_channels": 6}
    for mode in ("zeros", "reflect", "replicate", "circular"):
        yield (
            f"Conv{rank}d",
            {
                **channels,
                "kernel_size": 3,
                "stride": 2,
                "padding": 2,
                "groups": 2,
                "padding_mode": mode,
            },
            [shape],
        )
        yield (
            f"Conv{rank}d",
            {**channels, "kernel_size": 2, "dilation": 3, "padding": "same", "padding_mode": mode},
            [shape[1:]],
        )
    yield (
        f"ConvTranspose{rank}d",
        {**channels, "kernel_size": 3, "stride": 3, "padding": 2, "output_padding": 2, "groups": 2},
        [shape],
    )
    yield (
        f"ConvTranspose{rank}d",
        {**channels, "kernel_size": 2, "dilation": 3, "output_padding": 2, "bias": False},
        [shape[1:]],
    )
    for norm in ("BatchNorm", "InstanceNorm"):
        for flag in (False, True):
            yield (
                f"{norm}{rank}d",
                {"num_features": 4, "affine": flag, "track_running_stats": not flag},
                [shape],
            )
    for kind in ("Zero", "Reflection", "Replication", "Circular"):
        yield f"{kind}Pad{rank}d", {"padding": [2, 1, 0, 3, -1, 1][: 2 * rank]}, [shape]
    yield f"ConstantPad{rank}d", {"padding": 2, "value": 1.5}, [shape[1:]]
    for mode in (
        "nearest",
        "nearest-exact",
        *{1: ["linear"], 2: ["bilinear", "bicubic"], 3: ["trilinear"]}[rank],
    ):
        yield "Upsample", {"scale_factor": 1.7, "mode": mode}, [shape]
        yield (
            "Upsample",
            {"size": 3, "mode": mode, **({} if "nearest" in mode else {"align_corners": True})},
            [shape],
        )


def cases():
    for rank in SIZES:
        yield from spatial_cases(rank)
    activations = ["ReLU", "ReLU6", "LeakyReLU", "SiLU", "GELU", "Sigmoid", "Tanh"]
    for name in [*activations, "Hardswish", "Hardsigmoid", "ELU", "Mish", "Softplus", "PReLU"]:
        yield name, {}, [IMAGE]
    for name, settings in (
        ("GELU", {"approximate": "tanh"}),
        ("PReLU", {"num_parameters": 4}),
        ("Softplus", {"beta": 2, "threshold": 3}),
        ("Softmax", {"dim": 1}),
        ("LogSoftmax", {"dim": -1}),
        ("LayerNorm", {"normalized_shape": [6, 7]}),
        ("LayerNorm", {"normalized_shape": 7, "bias": False}),
        ("RMSNorm", {"normalized_shape": 7}),
        ("GroupNorm", {"num_groups": 2, "num_channels": 4}),
        ("PixelShuffle", {"upscale_factor": 2}),
        ("Linear", {"in_features": 7, "out_features": 3}),
    ):
        yield name, settings, [IMAGE]
    yield "BatchNorm1d", {"num_features": 4}, [(5, 4)]
    yield (
        "Embedding",
        {"num_embeddings": 5, "embedding_dim": 3, "padding_idx": 1},
        [torch.randint(5, (4, 6))],
    )
    attention = {"embed_dim": 8, "num_heads": 2}
    padding = torch.arange(5) > torch.tensor([[4], [1], [2]])
    yield (
        "MultiheadAttention",
        attention,
        [SEQUENCE] * 3 + [padding, torch.ones(5, 5).triu(1).bool()],
    )
    yield (
        "MultiheadAttention",
        {**attention, "kdim": 3, "vdim": 4, "batch_first": True},
        [(2, 5, 8), (2, 6, 3), (2, 6, 4)],
    )
    yield (
        "MultiheadAttention",
        {**attention, "add_bias_kv": True, "add_zero_attn": True},
        [(5, 8)] * 3,
    )
    encoder = {"d_model": 8, "nhead": 2, "dim_feedforward": 12, "dropout": 0}
    yield "TransformerEncoderLayer", encoder, [SEQUENCE, (5, 5)]
    yield (
        "TransformerEncoderLayer",
        {**encoder, "norm_first": True, "activation": "gelu", "bias": False},
        [SEQUENCE, torch.zeros(5, 5).bool(), padding],
    )


def worst_error(options, folder, case, training):
    name, settings, given = case
    layer = getattr(torch.nn, name)(**settings).train(training)
    with torch.no_grad():
        for path, tensor in layer.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5 if "var" in path else -0.5, 1)
    (folder / "model.json").write_text(json.dumps({"type": name, **settings}))
    save_file(layer.state_dict(), folder / "w.safetensors")
    inputs = [x if torch.is_tensor(x) else (3 * torch.randn(x)).requires_grad_() for x in given]
    # In PyTorch, need_weights comes between attention's two masks.
    y = layer(*inputs[:4], **({"attn_mask": inputs[4]} if len(inputs) > 4 else {}))
    y = y[0] if isinstance(y, tuple) else y
    dy = torch.randn(y.shape)
    y.backward(dy)
    np.save(folder / "dy.npy", dy.numpy())

    command = [
        options.tarn,
        "run",
        "model.json",
        "--weights",
        "w.safetensors",
        "--backend",
        options.backend,
    ]
    command += ["--training", "--memory-format", "channels_last"] if training else []
    backward = ["--output", "y.npy", "--grad-output", "dy.npy", "--grad-weights", "dw.safetensors"]
    expected = {"alone": y, "y": y}
    for i, x in enumerate(inputs):
        np.save(folder / f"x{i}.npy", x.detach().numpy())
        command += ["--input", f"x{i}.npy"]
        if x.requires_grad:
            backward += ["--grad-input", f"dx{i}.npy"]
            expected[f"dx{i}"] = x.grad
    for more in (["--output", "alone.npy"], backward):
        if subprocess.run(command + more, cwd=folder, check=False).returncode != 0:
            return float("inf")
    pairs = [
        (torch.from_numpy(np.load(folder / f"{key}.npy")), value) for key, value in expected.items()
    ]
    gradients = load_file(folder / "dw.safetensors")
    pairs += [(gradients[path], parameter.grad) for path, parameter in layer.named_parameters()]
    return torch.stack([(a - b).abs().max() / (1 + b.abs().max()) for a, b in pairs]).max().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn")
    parser.add_argument("--backend", default="cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    outcomes = []
    with tempfile.TemporaryDirectory() as folder:
        for case in cases():
            for training in (False, True):
                error = worst_error(options, Path(folder), case, training)
                outcomes.append(error <= 1e-4)
                if not outcomes[-1]:
                    print(
                        f"{case[0]} {case[1]}, training {training}: error {error:.2g}", flush=True
                    )
    print(f"{outcomes.count(True)} passed, {outcomes.count(False)} failed")
    return not all(outcomes)


if __name__ == "__main__":
    sys.exit(main())
