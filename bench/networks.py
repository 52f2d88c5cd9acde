"""Times compiled networks on a GPU in f16, beside torch.compile with frozen weights.

Needs torchvision and onnx. Tarn runs each network from configs/, and as PyTorch's exporter writes
it. Each time is the best of several medians, taken in turns, of calls that wait for their result.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import peers
import report
import torch
import torch._inductor.config
import torchvision

ROOT = Path(__file__).resolve().parent.parent
NETWORKS = ["resnet50", "mobilenet_v2", "efficientnet_b0", "convnext_tiny", "vit_b_16"]


def serve(name: str, batch: int, exported: Path, pipe: Connection) -> None:
    """Compiles beside the other jobs, and then times a call for each message."""
    torch.backends.cudnn.benchmark = True
    torch._inductor.config.freezing = True
    model = getattr(torchvision.models, name)().eval()
    example = (torch.rand(batch, 3, 224, 224),)
    torch.onnx.export(model, example, exported, dynamo=True, verbose=False)
    last = torch.channels_last
    compiled = torch.compile(
        model.to("cuda", torch.half, memory_format=last), mode="reduce-overhead"
    )
    inputs = [example[0].to("cuda", torch.half, memory_format=last) for _ in range(peers.ROTATION)]
    with torch.no_grad():
        for x in inputs:
            compiled(x)
        pipe.send(None)
        while pipe.recv():
            pipe.send(peers.wall_time(lambda turn: compiled(inputs[turn]), "cuda"))


def time_tarn(options: argparse.Namespace, path: Path, batch: int) -> float:
    command = [options.bench, "--model", path, "--batch", str(batch)]
    command += ["--backend", "cuda", "--dtypes", "f16"]
    return float(json.loads(subprocess.check_output(command))["us"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", default=ROOT / "build/bin/tarn-bench")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    rows, gains = [], []
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(name, n, Path(folder, f"{name}{n}.onnx")) for name in NETWORKS for n in (1, 64)]
        pipes = [peers.served(serve, *job) for job in jobs]
        for pipe in pipes:
            pipe.recv()
        for (name, batch, exported), pipe in zip(jobs, pipes, strict=True):
            rounds = []
            for _ in range(options.rounds):
                paths = (ROOT / f"configs/{name}.json", exported)
                ours = [time_tarn(options, path, batch) for path in paths]
                pipe.send(True)
                rounds.append([*ours, pipe.recv()])
            pipe.send(False)
            times = [min(each) for each in zip(*rounds, strict=True)]
            gains.append([times[2] / each for each in times[:2]])
            rows.append([name, str(batch), f"{gains[-1][0]:.2f}"])
            rows[-1] += [f"{each / 1000:.2f}" for each in times]
            print(*rows[-1], file=sys.stderr)
    head = ["model", "batch", "speed-up", "Tarn ms", "imported, ms", "torch.compile ms"]
    print(report.table(head, rows))
    own, imported = map(statistics.geometric_mean, zip(*gains, strict=True))
    print(f"Geometric mean: {own:.2f}, and imported {imported:.2f}")


if __name__ == "__main__":
    main()
