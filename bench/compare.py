"""Runs tarn-bench, times PyTorch and ONNX Runtime or torch.compile too, and prints one table.

Options that this script does not know, such as --dtypes, go to tarn-bench.
"""

import argparse
import json
import multiprocessing
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peers
import report
import torch

ROOT = Path(__file__).resolve().parent.parent


def compile_and_time(cells: dict[int, peers.Cell], ready: Any, gpu: Any, results: Any) -> None:
    """One of several processes. All compile first; then they take turns to have the GPU alone."""
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit = 4096
    torch._inductor.config.compile_threads = 1
    layers = {}
    try:
        for position, cell in cells.items():
            layers[position] = peers.compiled_layer(cell)
            torch.cuda.empty_cache()
    finally:
        ready.wait()
    with gpu:
        for position, layer in layers.items():
            results[position] = peers.time_torch(cells[position], layer)
            torch.cuda.empty_cache()


def time_torch_compile(cells: list[peers.Cell], processes: int) -> dict[int, float]:
    context = multiprocessing.get_context("spawn")
    wanted = [(position, cell) for position, cell in enumerate(cells) if not cell.is_latency]
    with context.Manager() as manager:
        shared = (manager.Barrier(processes), manager.Lock(), manager.dict())
        workers = [
            context.Process(target=compile_and_time, args=(dict(wanted[i::processes]), *shared))
            for i in range(processes)
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        return dict(shared[2])


def time_eager_peers(cell: peers.Cell) -> report.Line:
    line = {"latency": cell.is_latency, "torch_us": peers.time_torch(cell, peers.torch_layer(cell))}
    if cell.device == "cuda":
        torch.cuda.empty_cache()
    elif microseconds := peers.time_onnxruntime(cell):
        line["onnxruntime_us"] = microseconds
    return line


def run_ours(options: argparse.Namespace, extra: list[str]) -> list[report.Line]:
    with tempfile.NamedTemporaryFile() as out:
        command = [options.bench, "--workloads", options.workloads, "--backend", options.backend]
        subprocess.run([*command, "--json", out.name, *extra], check=True, stdout=sys.stderr)
        return report.load(Path(out.name))


def quickest(rounds: list[report.Line]) -> report.Line:
    """One cell's line, with the least of each of its times."""
    times = {key for line in rounds for key in line if key == "us" or key.endswith("_us")}
    return rounds[0] | {key: min(line[key] for line in rounds if key in line) for key in times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--bench", default=ROOT / "build/bin/tarn-bench")
    parser.add_argument("--workloads", type=Path, default=ROOT / "bench/workloads.json")
    parser.add_argument(
        "--compile",
        type=int,
        default=0,
        metavar="N",
        help="on a GPU, add torch.compile with N processes compiling side by side",
    )
    parser.add_argument("--rounds", type=int, default=1, help="keep the best of so many turns")
    parser.add_argument("--rows", help="only these workloads, separated by commas")
    parser.add_argument("--json", type=Path, help="write the joined lines here")
    options, extra = parser.parse_known_args()

    device = "cuda" if options.backend.startswith("cuda") else "cpu"
    rows = {row["name"]: row for row in json.loads(options.workloads.read_text())["workloads"]}
    names = options.rows or ",".join(rows)

    def cell_of(line: report.Line) -> peers.Cell:
        return peers.Cell(rows[line["name"]], line["dtype"], line["layout"], line["pass"], device)

    def one_round(group: str) -> list[report.Line]:
        ours = run_ours(options, ["--rows", group, *extra])
        return [line | time_eager_peers(cell_of(line)) for line in ours]

    lines: list[report.Line] = []
    # A shared host's memory speed drifts, so there each row's peers follow it at once.
    for group in names.split(",") if device == "cpu" else [names]:
        rounds = [one_round(group) for _ in range(options.rounds)]
        lines += [quickest(list(same)) for same in zip(*rounds, strict=True)]
    cells = [cell_of(line) for line in lines]

    def save() -> None:
        if options.json:
            options.json.write_text("".join(json.dumps(line) + "\n" for line in lines))

    save()
    if device == "cuda" and options.compile:
        for position, microseconds in time_torch_compile(cells, options.compile).items():
            lines[position]["torch_compile_us"] = microseconds
        save()
    print(report.markdown(lines))


if __name__ == "__main__":
    main()
