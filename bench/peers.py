"""Times one cell of the pooling benchmark in PyTorch or ONNX Runtime, as tarn-bench times ours."""

import functools
import itertools
import math
import multiprocessing
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import torch
import torch.nn.functional as F

ROTATION = 4
DTYPES = {"f32": torch.float32, "f64": torch.float64, "f16": torch.float16, "bf16": torch.bfloat16}

Call = Callable[[int], object]
Layer = Callable[[torch.Tensor], torch.Tensor]


@dataclass
class Cell:
    row: dict[str, Any]
    dtype: str
    layout: str
    which_pass: str
    device: str

    @property
    def train(self) -> bool:
        return self.which_pass != "forward"

    @property
    def shape(self) -> list[int]:
        batch, *rest = self.row["shape"]
        return [self.row.get("cpu_batch", batch) if self.device == "cpu" else batch, *rest]

    @property
    def is_latency(self) -> bool:
        return self.row.get("group") == "latency"


def wall_time(call: Call, device: str, calls_per_round: int = 1) -> float:
    """The median microseconds of a call, in rounds that each end with the device idle."""
    turns = itertools.cycle(range(ROTATION))

    def one_round() -> float:
        start = time.perf_counter()
        for turn in itertools.islice(turns, calls_per_round):
            call(turn)
        if device != "cpu":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / calls_per_round

    for _ in range(ROTATION):
        one_round()
    times: list[float] = []
    end = time.perf_counter() + 0.06
    while len(times) < 9 or time.perf_counter() < end:
        times.append(one_round())
    return statistics.median(times)


def served(serve: Callable[..., None], *arguments: Any) -> Connection:
    """Starts `serve(*arguments, pipe)` in a process of its own, and returns the other end."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=serve, args=(*arguments, theirs)).start()
    return ours


def graph_time(call: Call) -> float:
    """The median microseconds of a call in a CUDA graph, which leaves Python out."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        call(0)
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin()
        # Holding the results gives each set outputs of its own.
        results = [call(turn) for turn in range(ROTATION)]
        graph.capture_end()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(8)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    gaps = [float(a.elapsed_time(b)) for a, b in itertools.pairwise(events)]
    return statistics.median(gaps) * 1000 / len(results)


def torch_layer(cell: Cell) -> Layer:
    """1-D runs as 2-D with one row, because PyTorch has channels-last only from 2-D up."""
    row = cell.row
    rank = len(cell.shape) - 2

    def lifted(values: list[Any], unit: Any) -> list[Any]:
        return [unit, *values] if rank == 1 else values

    function = getattr(F, f"{row['op']}_pool{max(rank, 2)}d")
    if "output" in row:
        return functools.partial(function, output_size=lifted(row["output"], 1))

    kernel, stride = lifted(row["kernel"], 1), lifted(row["stride"], 1)
    pads = lifted(row.get("pad", [[0, 0]] * rank), [0, 0])
    options = {"kernel_size": kernel, "stride": stride, "ceil_mode": row.get("ceil_mode", False)}
    if row["op"] == "lp":
        return functools.partial(function, norm_type=row.get("p", 2), **options)
    if row["op"] == "max":
        options["dilation"] = lifted(row.get("dilation", [1] * rank), 1)
    else:
        options["count_include_pad"] = row.get("count_include_pad", True)
    befores = [before for before, _ in pads]
    if all(before == after for before, after in pads):
        return functools.partial(function, padding=befores, **options)

    def padded(x: torch.Tensor) -> torch.Tensor:
        sides = [side for pair in reversed(pads) for side in pair]
        return function(F.pad(x, sides, value=-math.inf if row["op"] == "max" else 0), **options)

    # Where ceil_mode gives the same windows, it spares PyTorch the copy.
    by_ceil = functools.partial(function, padding=befores, **(options | {"ceil_mode": True}))
    probe = torch.rand(1, 1, *lifted(cell.shape[2:], 1))
    return by_ceil if torch.equal(by_ceil(probe), padded(probe)) else padded


def torch_call(cell: Cell, layer: Layer, sets: int = ROTATION) -> Call:
    shape = cell.shape if len(cell.shape) > 3 else [*cell.shape[:2], 1, cell.shape[2]]
    last = torch.channels_last if len(shape) == 4 else torch.channels_last_3d
    layout = last if cell.layout == "channels_last" else torch.contiguous_format

    def random(size: Any) -> torch.Tensor:
        empty = torch.empty(
            size, dtype=DTYPES[cell.dtype], device=cell.device, memory_format=layout
        )
        return empty.uniform_(-1, 1)

    xs = [random(shape).requires_grad_(cell.train) for _ in range(sets)]
    if not cell.train:
        return lambda turn: layer(xs[turn])
    output_shape = layer(xs[0]).shape
    dys = [random(output_shape) for _ in range(sets)]
    if cell.which_pass == "indices":
        ys = [layer(x) for x in xs]
        return lambda turn: torch.autograd.grad(ys[turn], xs[turn], dys[turn], retain_graph=True)
    return lambda turn: torch.autograd.grad(layer(xs[turn]), xs[turn], dys[turn])


def time_call(cell: Cell, call: Call) -> float:
    if cell.is_latency:
        return wall_time(call, cell.device, 100)
    return wall_time(call, "cpu") if cell.device == "cpu" else graph_time(call)


def time_torch(cell: Cell, layer: Layer) -> float:
    return time_call(cell, torch_call(cell, layer))


def compiled_layer(cell: Cell) -> Layer:
    eager = torch_layer(cell)
    layer: Layer = torch.compile(lambda x: eager(x), dynamic=False)
    torch_call(cell, layer, sets=1)(0)
    return layer


def onnx_node(cell: Cell) -> Any:
    """None where ONNX has no such operator."""
    from onnx import helper

    row = cell.row
    if row["op"] == "lp":
        return None
    kind = "MaxPool" if row["op"].endswith("max") else "AveragePool"
    if "output" in row:
        if set(row["output"]) == {1}:
            return helper.make_node("Global" + kind, ["x"], ["y"])
        sizes = list(zip(cell.shape[2:], row["output"], strict=True))
        if any(length % bins for length, bins in sizes):
            return None
        kernel = [length // bins for length, bins in sizes]
        return helper.make_node(kind, ["x"], ["y"], kernel_shape=kernel, strides=kernel)
    pads = row.get("pad", [[0, 0]] * len(row["kernel"]))
    attributes = {
        "kernel_shape": row["kernel"],
        "strides": row["stride"],
        "pads": [pair[side] for side in (0, 1) for pair in pads],
        "ceil_mode": int(row.get("ceil_mode", False)),
    }
    if "dilation" in row:
        attributes["dilations"] = row["dilation"]
    if kind == "AveragePool":
        attributes["count_include_pad"] = int(row.get("count_include_pad", True))
    return helper.make_node(kind, ["x"], ["y"], **attributes)


def onnx_session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def time_onnxruntime(cell: Cell) -> float | None:
    """It has only the forward pass, channels-first."""
    from onnx import TensorProto, helper

    node = onnx_node(cell)
    if node is None or cell.train or cell.layout != "channels_first" or cell.dtype != "f32":
        return None
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, cell.shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    graph = helper.make_graph([node], "pool", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    session = onnx_session(model.SerializeToString())
    feeds = [{"x": torch.empty(cell.shape).uniform_(-1, 1).numpy()} for _ in range(ROTATION)]
    return time_call(cell, lambda turn: session.run(None, feeds[turn]))
