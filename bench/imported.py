"""Times ONNX models on the CPU in Tarn, ONNX Runtime and OpenVINO, with the same threads.

tests/pytorch/onnx_zoo.py writes the files. Each time is the best of several medians, taken in
turns.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnxruntime
import report

ROOT = Path(__file__).resolve().parent.parent
THREADS = len(os.sched_getaffinity(0))


def median_time(call: Callable[[], object]) -> float:
    """In microseconds, after a few calls to warm up."""
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.3:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:]) * 1e6


def time_tarn(options: argparse.Namespace, path: Path, batch: int, dtype: str) -> float:
    command = [options.bench, "--model", path, "--batch", str(batch), "--dtypes", dtype]
    environment = {**os.environ, "OMP_NUM_THREADS": str(THREADS)}
    run = subprocess.run(command, check=True, stdout=subprocess.PIPE, env=environment)
    return float(json.loads(run.stdout)["us"])


def time_onnxruntime(path: Path, batch: int) -> tuple[float, np.ndarray]:
    """Also returns the input that it made."""
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    declared = session.get_inputs()[0]
    x = np.random.default_rng(0).uniform(-1, 1, [batch, *declared.shape[1:]]).astype(np.float32)
    return median_time(lambda: session.run(None, {declared.name: x})), x


def time_openvino(path: Path, x: np.ndarray, dtype: str) -> float:
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape(list(x.shape))
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": THREADS,
        "INFERENCE_PRECISION_HINT": dtype,
    }
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return median_time(lambda: request.infer([x], share_inputs=True, share_outputs=True))


def one_round(options: argparse.Namespace, path: Path, batch: int) -> dict[str, float]:
    times = {"Tarn": time_tarn(options, path, batch, "f32")}
    times["ONNX Runtime"], x = time_onnxruntime(path, batch)
    if options.openvino:
        times["OpenVINO"] = time_openvino(path, x, "f32")
    if options.bf16:
        times["Tarn bf16"] = time_tarn(options, path, batch, "bf16")
        times["OpenVINO bf16"] = time_openvino(path, x, "bf16")
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--bench", default=ROOT / "build/bin/tarn-bench")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 8])
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--openvino", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--bf16", action="store_true", help="also time bf16, beside OpenVINO's")
    options = parser.parse_args()

    rows, results = [], []
    for path in options.files:
        for batch in options.batches:
            rounds = [one_round(options, path, batch) for _ in range(options.rounds)]
            best = {who: min(each[who] for each in rounds) for who in rounds[0]}
            results.append(best)
            rows.append([path.name.split(".")[0], str(batch)])
            rows[-1] += [f"{best['ONNX Runtime'] / best['Tarn']:.2f}"]
            rows[-1] += [f"{each / 1000:.2f}" for each in best.values()]
            print(*rows[-1], file=sys.stderr)
    head = ["model", "batch", "over ONNX Runtime", *(f"{who} ms" for who in results[0])]
    print(report.table(head, rows))
    for peer in (who for who in results[0] if not who.startswith("Tarn")):
        ours = "Tarn bf16" if "bf16" in peer else "Tarn"
        gains = [each[peer] / each[ours] for each in results]
        print(f"Over {peer}: {statistics.geometric_mean(gains):.2f}, at worst {min(gains):.2f}")


if __name__ == "__main__":
    main()
