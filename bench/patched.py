"""Times PyTorch networks with and without `tarn.torch.patch`. Needs the wheel and torchvision.

A step of training is forward, cross-entropy, backward and SGD with momentum. On a GPU it runs under
bf16 autocast. Two copies of a network take turns, and each time is the median of the turns.
"""

import argparse
import copy
import itertools
import statistics
import time
from collections.abc import Callable

import report
import tarn.torch
import torch
import torchvision

LAYOUTS = {"last": torch.channels_last, "first": torch.contiguous_format}
NETWORKS = ["googlenet", "mobilenet_v2", "resnet50"]


def step_of(
    model: torch.nn.Module, x: torch.Tensor, options: argparse.Namespace
) -> Callable[[], None]:
    labels = torch.randint(1000, [len(x)], device=x.device)
    optimizer = torch.optim.SGD(model.parameters(), 1e-4, 0.9, weight_decay=1e-4, fused=True)
    model.train(not options.infer)
    forward = torch.compile(model, fullgraph=True) if options.compile else model

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, x.is_cuda), torch.inference_mode(options.infer):
            loss = torch.nn.functional.cross_entropy(forward(x), labels)
        if not options.infer:
            loss.backward()
            optimizer.step()

    return step


def milliseconds(step: Callable[[], None]) -> float:
    on_gpu = torch.cuda.is_initialized()
    steps = 5 if on_gpu else 1
    start = time.perf_counter()
    for _ in range(steps):
        step()
    if on_gpu:
        torch.cuda.synchronize()
    return (time.perf_counter() - start) * 1000 / steps


def busy_milliseconds(step: Callable[[], None]) -> float:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        step()
        torch.cuda.synchronize()
    busy, end = 0.0, 0.0
    kernels = [each.time_range for each in profile.events() if each.device_type.name == "CUDA"]
    # A kernel may start while the one before is ending.
    for kernel in sorted(kernels, key=lambda each: each.start):
        busy += max(0, kernel.end - max(end, kernel.start))
        end = max(end, kernel.end)
    return busy / 1000


def measure(name: str, batch: int, layout: str, options: argparse.Namespace) -> list[str]:
    extras = {"aux_logits": False, "init_weights": False} if name == "googlenet" else {}
    plain = getattr(torchvision.models, name)(**extras)
    plain.to(options.device, memory_format=LAYOUTS[layout])
    patched = copy.deepcopy(plain)
    tarn.torch.patch(patched)
    x = torch.rand(batch, 3, 224, 224, device=options.device).to(memory_format=LAYOUTS[layout])
    steps = [step_of(model, x, options) for model in (plain, patched)]
    timer = busy_milliseconds if options.busy else milliseconds
    turns = [[timer(step) for step in steps] for _ in range(1 + options.turns)]
    theirs, ours = map(statistics.median, zip(*turns[1:], strict=True))
    return [name, str(batch), layout, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS, help="torchvision's names")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--batch", type=int, nargs="+", default=[8])
    parser.add_argument("--channels", nargs="+", choices=list(LAYOUTS), default=list(LAYOUTS))
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--infer", action="store_true", help="time inference instead")
    parser.add_argument("--compile", action="store_true", help="run both under torch.compile")
    parser.add_argument("--busy", action="store_true", help="count only while the GPU is busy")
    options = parser.parse_args()

    head = ["model", "batch", "channels", "PyTorch ms", "patched ms", "speed-up"]
    print(report.table(head, []), end="")
    for batch, layout, name in itertools.product(options.batch, options.channels, options.networks):
        print("|", " | ".join(measure(name, batch, layout, options)), "|", flush=True)


if __name__ == "__main__":
    main()
