import json
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tarn

ROOT = Path(__file__).resolve().parents[2]
NODES = Path("/usr/share/libonnx-testdata/data/node")
needs_onnx_files = pytest.mark.skipif(not NODES.exists(), reason="libonnx-testdata is missing")


@pytest.fixture
def pool_file(tmp_path):
    path = tmp_path / "pool.json"
    path.write_text(json.dumps({"type": "MaxPool2d", "kernel_size": 2}))
    return path


def pooled(x):
    return x.reshape(*x.shape[:2], x.shape[2] // 2, 2, -1, 2).max((3, 5))


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("dtype", ["f4", "f8", "f2", ">f4", "u1", "i8", "i2", "u2", "u8"])
def test_arrays_of_any_type_and_layout(dtype, pool_file):
    model = tarn.load(pool_file)
    whole = np.random.default_rng(0).integers(0, 99, (2, 6, 8, 8)).astype(dtype)
    whole.flags.writeable = False
    for x in [whole, whole[:, ::2, ::-1], whole.transpose(0, 3, 1, 2), whole[:0]]:
        y = model(x)
        assert y.dtype == (x.dtype.newbyteorder("=") if x.dtype.kind == "f" else np.float32)
        assert y.flags.writeable
        np.testing.assert_array_equal(y, pooled(x) if x.size else np.zeros((0, 6, 4, 4)))
    assert model([[[[1, 2], [4, 3]]]]).item() == 4


def test_a_model_with_weights_matches_pytorch(device, tmp_path):
    import torch
    from safetensors.torch import save_file

    layers = [
        {"type": "Conv2d", "in_channels": 3, "out_channels": 4, "kernel_size": 3},
        {"type": "ReLU"},
    ]
    description = {"type": "Sequential", "input_shape": [1, 3, 8, 8], "layers": layers}
    (tmp_path / "net.json").write_text(json.dumps(description))
    theirs = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 3), torch.nn.ReLU()).requires_grad_(False)
    save_file(theirs.state_dict(), tmp_path / "net.safetensors")

    model = tarn.load(str(tmp_path / "net.json"), tmp_path / "net.safetensors", device)
    assert "[1, 4, 6, 6]" in str(model)
    assert "[2, 4, 3, 3]" in model.summary((2, 3, 5, 5))
    for size in [8, 11]:
        x = torch.randn(2, 3, size, size)
        torch.testing.assert_close(model(x.to(device)), theirs(x).to(device))
        np.testing.assert_allclose(model(x.numpy()), theirs(x), atol=1e-5)
    coarse = tarn.load(tmp_path / "net.json", tmp_path / "net.safetensors", device, dtype="bf16")
    assert coarse(x.bfloat16()).dtype == torch.bfloat16
    assert 1e-5 < (coarse(x) - theirs(x)).abs().max() < 0.05


@needs_onnx_files
def test_onnx_with_several_inputs_and_outputs():
    subtract = tarn.load(NODES / "test_sub_example/model.onnx")
    a, b = np.float32([1, 2, 3]), np.float32([3, 2, 1])
    assert subtract.input_names == ["x", "y"]
    for difference in [subtract(a, b), subtract(y=b, x=a), subtract(a, y=b)]:
        assert difference.tolist() == [-2, 0, 2]
    with pytest.raises(TypeError, match="no input 'z'"):
        subtract(a, z=b)
    with pytest.raises(TypeError, match="given twice"):
        subtract(a, x=b)
    with pytest.raises(ValueError, match="input"):
        subtract(a)
    split = tarn.load(NODES / "test_split_equal_parts_1d/model.onnx")
    assert [part.tolist() for part in split(np.arange(6.0))] == [[0, 1], [2, 3], [4, 5]]


def test_a_call_copies_nothing(pool_file):
    script = f"""
import numpy, resource, tarn
model, x = tarn.load({str(pool_file)!r}), numpy.ones((64, 64, 128, 128), "f4")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
y = model(x)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / y.nbytes)
"""
    assert float(run_python("-c", script).stdout) < 1.5


def test_other_threads_run_during_a_call(tmp_path):
    # The call must last far longer than a thread's turn, and fractional powers take their time.
    layers = [{"type": "LpPool2d", "p": 2.5, "kernel_size": 2, "stride": 1}] * 40
    (tmp_path / "slow.json").write_text(json.dumps({"type": "Sequential", "layers": layers}))
    model, x = tarn.load(tmp_path / "slow.json"), np.ones((1, 16, 256, 256))
    worker = threading.Thread(target=model, args=[x])
    ticks = [time.perf_counter()]
    worker.start()
    while worker.is_alive():
        time.sleep(0.001)
        ticks.append(time.perf_counter())
    assert np.diff(ticks).max() < (ticks[-1] - ticks[0]) / 2


def test_errors_are_pythons(pool_file, tmp_path):
    with pytest.raises(FileNotFoundError):
        tarn.load(tmp_path / "missing.json")
    with pytest.raises(FileNotFoundError):
        tarn.load(pool_file, tmp_path / "missing.safetensors")
    (tmp_path / "caf\udce9.json").write_text("{")
    with pytest.raises(ValueError, match="caf"):
        tarn.load(tmp_path / "caf\udce9.json")
    with pytest.raises(NotImplementedError, match="cuda"):
        tarn.load(pool_file, device="cuda:99")
    with pytest.raises(ValueError, match="too few axes"):
        tarn.load(pool_file)(np.ones(3))
    with pytest.raises(TypeError, match="numbers"):
        tarn.load(pool_file)("picture.jpg")
    with pytest.raises(ValueError, match="dtype"):
        tarn.load(pool_file, dtype=np.int64)
    with pytest.raises(MemoryError):
        tarn.load(pool_file)(np.broadcast_to(np.float32(1), (1 << 20, 1 << 20, 32, 32)))


def test_a_model_without_weights_prints_but_does_not_run():
    model = tarn.load(ROOT / "configs/lenet.json")
    assert "Conv2d" in str(model)
    with pytest.raises(ValueError, match="weights"):
        model(np.ones((1, 1, 28, 28), "f4"))


def test_pictures(pool_file):
    picture = tarn.load(pool_file).load_picture(ROOT / "tests/data/palette.png")
    assert picture.dtype == np.float32
    assert picture.shape[:2] == (1, 3)


def test_it_does_not_import_torch(pool_file):
    script = f"import sys, tarn; tarn.load({str(pool_file)!r}); print('torch' in sys.modules)"
    assert run_python("-c", script).stdout == "False\n"


def test_the_command():
    assert "Conv2d" in run_python("-m", "tarn", "summary", ROOT / "configs/lenet.json").stdout
    assert run_python("-m", "tarn", "summary", "missing.json").returncode == 2
