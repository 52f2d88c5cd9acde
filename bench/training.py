"""Times a step of training beside PyTorch: torch.compile in bf16 on a GPU, or eager on the CPU.

Needs torchvision. A step is forward, cross-entropy, backward, and SGD with momentum and weight
decay. Each time is the best of several medians, taken in turns. PyTorch has cudnn.benchmark on,
may use kernels that are not deterministic, and waits for the GPU only after five steps.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import peers
import report
import torch
import torchvision

ROOT = Path(__file__).resolve().parent.parent
JOBS = {
    "cpu": ["resnet18:16", "resnet50:16", "googlenet:16", "mobilenet_v2:16"],
    "cuda": [
        "resnet18:256",
        "resnet50:256",
        "resnet50:32",
        "googlenet:256",
        "mobilenet_v2:256",
        "convnext_tiny:128",
        "vit_b_16:128",
    ],
}


def torch_step(job: str, device: str, layout: torch.memory_format) -> Callable[[bool], None]:
    """A function that takes one step, compiled or not."""
    name, batch = job.split(":")
    extras = {"aux_logits": False, "init_weights": True} if name == "googlenet" else {}
    model = getattr(torchvision.models, name)(**extras).to(device, memory_format=layout)
    x = torch.rand(int(batch), 3, 224, 224, device=device).to(memory_format=layout)
    labels = torch.randint(1000, [int(batch)], device=device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, weight_decay=1e-4, fused=True)

    def loss() -> torch.Tensor:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            return torch.nn.functional.cross_entropy(model(x), labels)

    compiled = torch.compile(loss, mode="reduce-overhead") if device == "cuda" else loss

    def step(compiles: bool) -> None:
        optimizer.zero_grad()
        (compiled if compiles else loss)().backward()
        optimizer.step()

    return step


def serve(job: str, device: str, pipe: Connection) -> None:
    """Does one stage for each message, so that only compiling goes on beside other jobs."""
    on_gpu = device == "cuda"
    torch.backends.cudnn.benchmark = True
    layouts = [torch.channels_last] + [torch.contiguous_format] * (not on_gpu)
    steps = [torch_step(job, device, layout) for layout in layouts]
    pipe.recv()
    for step in steps:
        step(False)
    if on_gpu:
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
    pipe.send(None)

    pipe.recv()
    for _ in range(3 * on_gpu):
        steps[0](True)
    pipe.send(torch.cuda.max_memory_allocated() if on_gpu else 0)

    def time(step: Callable[[bool], None]) -> float:
        return peers.wall_time(lambda _: step(True), device, 5 if on_gpu else 1)

    while pipe.recv():
        pipe.send(min(map(time, steps)))


def time_tarn(options: argparse.Namespace, job: str, cache: str, *flags: str) -> dict[str, Any]:
    name, batch = job.split(":")
    dtype = "bf16" if options.backend == "cuda" else "f32"
    command = [options.bench, "--model", ROOT / f"configs/{name}.json", "--batch", batch]
    command += ["--backend", options.backend, "--dtypes", dtype, "--passes", "train", *flags]
    environment = {**os.environ, "TARN_CACHE_DIR": cache}
    run = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    return dict(json.loads(run.stdout))


def measure(options: argparse.Namespace, job: str, pipe: Connection, peak: int) -> dict[str, str]:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(options.rounds):
            ours.append(time_tarn(options, job, cache))
            pipe.send(True)
            theirs.append(pipe.recv())
        pipe.send(False)
        best = min(run["us"] for run in ours)
        row = dict(zip(["model", "batch"], job.split(":"), strict=True)) | {
            "speed-up": f"{min(theirs) / best:.2f}",
            "Tarn ms": f"{best / 1000:.2f}",
            "PyTorch ms": f"{min(theirs) / 1000:.2f}",
        }
        if options.backend == "cuda":
            free = time_tarn(options, job, cache, "--nondeterministic")
            row |= {
                "not deterministic, ms": f"{free['us'] / 1000:.2f}",
                "Tarn MiB": str(ours[-1]["memory_bytes"] >> 20),
                "PyTorch MiB": str(peak >> 20),
                "first step, cold s": str(ours[0]["first_step_s"]),
                "warm s": str(ours[-1]["first_step_s"]),
            }
    print(*row.values(), file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="such as resnet50:256")
    parser.add_argument("--backend", default="cpu", choices=list(JOBS))
    parser.add_argument("--bench", default=ROOT / "build/bin/tarn-bench")
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()

    jobs = options.jobs or JOBS[options.backend]
    pipes = {job: peers.served(serve, job, options.backend) for job in jobs}
    for pipe in pipes.values():
        pipe.send(None)
        pipe.recv()
    for pipe in pipes.values():
        pipe.send(None)
    peaks = [pipe.recv() for pipe in pipes.values()]
    rows = [measure(options, *each, peak) for each, peak in zip(pipes.items(), peaks, strict=True)]
    print(report.table(list(rows[0]), [list(row.values()) for row in rows]))


if __name__ == "__main__":
    main()
