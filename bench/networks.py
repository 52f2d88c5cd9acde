"""Times compiled ResNets beside eager PyTorch in its better layout, and on the CPU ONNX Runtime.

Needs torchvision. Each time is the best of several medians, taken in turns, of calls that wait for
their result. Neither side uses TF32, and PyTorch has cudnn.benchmark on.
"""

import argparse
import io
import itertools
import json
import subprocess
import sys
from pathlib import Path

import peers
import report
import torch
import torchvision

ROOT = Path(__file__).resolve().parent.parent


def time_tarn(options: argparse.Namespace, name: str, batch: int, dtype: str) -> float:
    command = [
        options.bench,
        "--model",
        ROOT / f"configs/{name}.json",
        "--backend",
        options.backend,
    ]
    run = subprocess.run(
        [*command, "--batch", str(batch), "--dtypes", dtype], check=True, stdout=subprocess.PIPE
    )
    return float(json.loads(run.stdout)["us"])


def time_torch(model: torch.nn.Module, x: torch.Tensor, layout: torch.memory_format) -> float:
    model = model.to(x.device, x.dtype, memory_format=layout)
    inputs = [torch.rand_like(x, memory_format=layout) for _ in range(peers.ROTATION)]
    with torch.inference_mode():
        return peers.wall_time(lambda turn: model(inputs[turn]), x.device.type)


def time_onnxruntime(model: torch.nn.Module, x: torch.Tensor) -> float:
    exported = io.BytesIO()
    torch.onnx.export(model, (x,), exported, input_names=["x"], dynamo=False)
    session = peers.onnx_session(exported.getvalue())
    return peers.wall_time(lambda _: session.run(None, {"x": x.numpy()}), "cpu")


def measure(options: argparse.Namespace, name: str, batch: int, dtype: str) -> list[str]:
    model = getattr(torchvision.models, name)().eval()
    x = torch.rand(batch, 3, 224, 224, dtype=peers.DTYPES[dtype], device=options.backend)
    rounds = [
        [
            time_tarn(options, name, batch, dtype),
            time_torch(model, x, torch.contiguous_format),
            time_torch(model, x, torch.channels_last),
        ]
        + ([time_onnxruntime(model, x)] if options.backend == "cpu" else [])
        for _ in range(options.rounds)
    ]
    times = [min(each) for each in zip(*rounds, strict=True)]
    row = [
        name,
        str(batch),
        dtype,
        f"{min(times[1:3]) / times[0]:.2f}",
        *(f"{time / 1000:.2f}" for time in times),
    ]
    print(*row, file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--bench", default=ROOT / "build/bin/tarn-bench")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

    on_cpu = options.backend == "cpu"
    cases = itertools.product(
        ["resnet18", "resnet50"], [1, 16 if on_cpu else 64], ["f32"] if on_cpu else ["f32", "f16"]
    )
    head = [
        "model",
        "batch",
        "type",
        "speed-up over PyTorch",
        "Tarn ms",
        "PyTorch first ms",
        "PyTorch last ms",
    ]
    print(
        report.table(
            head + ["ONNX Runtime ms"] * on_cpu, [measure(options, *case) for case in cases]
        )
    )


if __name__ == "__main__":
    main()
