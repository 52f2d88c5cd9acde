"""Compares `tarn run` with ONNX Runtime on ONNX files, such as those that onnx_zoo.py writes.

Integer inputs are taken for a text encoder's, and get a batch that is padded.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def example(declared, batch):
    random = np.random.default_rng(batch)
    shape = [batch, *(axis if isinstance(axis, int) else 19 for axis in declared.shape[1:])]
    if "float" in declared.type:
        return random.standard_normal(shape, np.float32)
    mask = np.arange(shape[1]) < shape[1] - 5 * np.arange(batch)[:, None]
    tokens = random.integers(1, 1000, shape) if "input_ids" in declared.name else 1
    return (mask * tokens * ("type" not in declared.name)).astype(np.int64)


def worst_error(options, path, session, batch):
    """As a share of the largest output."""
    inputs = {each.name: example(each, batch) for each in session.get_inputs()}
    wanted = session.run(None, inputs)
    with tempfile.TemporaryDirectory() as folder:
        command = [options.tarn, "run", path, "--backend", options.backend]
        command += ["--dtype", options.dtype]
        for i, array in enumerate(inputs.values()):
            np.save(f"{folder}/x{i}.npy", array)
            command += ["--input", f"{folder}/x{i}.npy"]
        for i in range(len(wanted)):
            command += ["--output", f"{folder}/y{i}.npy"]
        if subprocess.run(command, check=False).returncode != 0:
            return np.inf
        got = [np.load(f"{folder}/y{i}.npy") for i in range(len(wanted))]
    pairs = zip(got, wanted, strict=True)
    return max(abs(a - b).max() / abs(b).max() if a.shape == b.shape else np.inf for a, b in pairs)


def main():
    import onnxruntime

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--tarn", default=ROOT / "build/bin/tarn")
    parser.add_argument("--backend", default="cpu")
    parser.add_argument("--dtype", default="f32")
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 3])
    options = parser.parse_args()
    failures = 0
    for path in options.files:
        session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
        errors = [worst_error(options, path, session, batch) for batch in options.batches]
        passes = all(error < (1e-4 if options.dtype == "f32" else 5e-2) for error in errors)
        failures += not passes
        print(path.name, *(f"{e:.1e}" for e in errors), "" if passes else "FAILS", flush=True)
    print(f"{len(options.files) - failures} passed, {failures} failed")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
