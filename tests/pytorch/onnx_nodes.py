"""Runs ONNX's own node tests through `tarn run`. It needs the package onnx, and not PyTorch.

A test must pass, or else exit with 3. It may not exit with 3 if Tarn has its operators and types.
"""

import argparse
import collections
import re
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

ROOT = Path(__file__).resolve().parents[2]
TYPES = ("float16", "float32", "float64", "int8", "uint8", "int32", "int64", "bool")
# ONNX Runtime contradicts these tests in some releases of onnx, and Tarn follows it.
DISPUTED = (
    "resize_downsample_scales_(linear|cubic)_align_corners",
    "maxunpool_export_with_output_shape",
    "attention_.*qk_matmul_softcap",
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
)


def as_array(value):
    """None for what no .npy file of Tarn's can hold."""
    if isinstance(value, onnx.TensorProto):
        value = onnx.numpy_helper.to_array(value)
    fits = isinstance(value, np.ndarray | np.generic) and value.dtype.name in TYPES
    return np.asarray(value) if fits else None


def difference(case, got, wanted):
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return f"{got.dtype} {got.shape}, not {wanted.dtype} {wanted.shape}"
    if wanted.dtype.kind != "f":
        return None if np.array_equal(got, wanted) else "other values"
    # The expected values in f16 were rounded after every step, and ours only once.
    rtol, atol = (4e-3, 1e-3) if wanted.dtype == np.float16 else (case.rtol, max(case.atol, 1e-6))
    if np.allclose(got, wanted, rtol, atol, equal_nan=True):
        return None
    return f"values differ by {np.nanmax(np.abs(got - wanted)):.3g}"


def outcome(options, known, case):
    inputs, outputs = ([as_array(each) for each in values] for values in case.data_sets[0])
    has_types = all(each is not None for each in inputs + outputs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        onnx.save(case.model, folder / "model.onnx")
        command = [options.tarn, "run", "model.onnx", "--backend", options.backend]
        for i, array in enumerate(inputs):
            np.save(folder / f"x{i}.npy", np.zeros(1) if array is None else array)
            command += ["--input", f"x{i}.npy"]
        for i in range(len(outputs)):
            command += ["--output", f"y{i}.npy"]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        is_ours = has_types and all(node.op_type in known for node in case.model.graph.node)
        if run.returncode == 3 and (
            not is_ours or re.search("expanded|training_dropout", case.name)
        ):
            return "refused"
        if run.returncode != 0:
            return f"exit {run.returncode}: {run.stderr.strip()}"
        faults = (difference(case, np.load(folder / f"y{i}.npy"), y) for i, y in enumerate(outputs))
        return next(filter(None, faults), "passed") if has_types else "ran in a type that we lack"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn", type=lambda p: Path(p).resolve())
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--match", default="", help="a regular expression for the tests' names")
    parser.add_argument("--jobs", type=int, default=2)
    options = parser.parse_args()
    table = subprocess.run([options.tarn, "operators"], capture_output=True, text=True, check=True)
    known = set(re.findall(r"\w+", table.stdout))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = [case for case in collect_testcases(None) if re.search(options.match, case.name)]
    # A .npy file cannot hold bf16.
    cases = [case for case in cases if not re.search("bfloat16|bf16", case.name, re.IGNORECASE)]
    counts = collections.Counter()
    with ThreadPoolExecutor(options.jobs) as pool:
        results = pool.map(lambda case: outcome(options, known, case), cases)
        for case, result in zip(cases, results, strict=True):
            if result not in ("passed", "refused"):
                print(f"{case.name}: {result}", flush=True)
                is_disputed = re.fullmatch(f"test_({'|'.join(DISPUTED)})", case.name)
                result = "disputed" if is_disputed and "differ" in result else "failed"
            counts[result] += 1
    print(f"onnx {onnx.__version__}:", ", ".join(f"{n} {what}" for what, n in counts.items()))
    return counts["failed"] > 0


if __name__ == "__main__":
    sys.exit(main())
