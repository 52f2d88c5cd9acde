"""Whole models, from JSON or ONNX files."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

if TYPE_CHECKING:
    from tarn import _core

Path = str | os.PathLike[str]

# DLPack's numbers for a GPU's own and managed memory, and for CUDA's default stream.
_GPU_MEMORY = (2, 13)
_DEFAULT_STREAM = 1

_TYPE_NAMES = {
    "float32": "f32",
    "float64": "f64",
    "float16": "f16",
    "bfloat16": "bf16",
    "uint8": "u8",
    "int8": "i8",
}


class Model:
    """A model that `tarn.load` has made ready for one device. Threads can share it."""

    def __init__(self, compiled: _core.Model) -> None:
        self._compiled = compiled
        self.input_names: list[str] = compiled.input_names()
        """In the order of a call's arguments. It is empty if the file names none."""
        self.output_names: list[str] = compiled.output_names()
        """In the order of a call's results. It is empty if the file names none."""

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Runs the model on NumPy or other DLPack arrays, given in order or by name.

        It returns one array, or a tuple if the model has several outputs. They are from the same
        library and on the same device as the first input. The first call with each new set of
        shapes compiles the model for them.
        """
        arrays = [_as_array(each) for each in self._in_order(inputs, named)]
        outputs = self._compiled.run([_exported(each) for each in arrays])
        convert = _importer_like(next((each for each in arrays if each is not None), None))
        return convert(outputs[0]) if len(outputs) == 1 else tuple(map(convert, outputs))

    def summary(self, *input_shapes: Sequence[int], depth: int | None = None) -> str:
        """A table of the layers, down to `depth`, with their output shapes and their costs.

        Without shapes it uses those of the file. If the file has none, it only lists the layers.
        """
        if not all(numpy.ndim(shape) == 1 for shape in input_shapes):
            raise TypeError("each input needs a shape of its own, as in summary((1, 3, 224, 224))")
        return self._compiled.summary(input_shapes, depth).rstrip("\n")

    def load_picture(self, path: Path) -> numpy.typing.NDArray[Any]:
        """A JPEG, PNG or WebP picture as a batch of one, prepared as the model file says."""
        _require_readable(path)
        return numpy.from_dlpack(self._compiled.load_picture(path))

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return self.summary(depth=1)

    def _in_order(self, inputs: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        later = self.input_names[len(inputs) :]
        for name in named:
            if name not in self.input_names:
                raise TypeError(f"the model has no input {name!r}; it names {self.input_names}")
            if name not in later:
                raise TypeError(f"the input {name!r} is given twice")
        ordered = [*inputs, *map(named.get, later)]
        while ordered and ordered[-1] is None:
            ordered.pop()
        return ordered


def load(
    path: Path, weights: Path | None = None, device: str = "cpu", *, dtype: Any = None
) -> Model:
    """Loads a model from a JSON or ONNX file.

    Args:
        weights: A safetensors file. An ONNX model has weights of its own, and any model can be
            summarised without them.
        device: "cpu", "cuda" or, for another GPU, such as "cuda:1".
        dtype: The type to compute in: "f32", "f64", "f16", "bf16", for pooling "u8" or "i8", or
            the same from NumPy or PyTorch. By default an ONNX model computes in the type that it
            declares, a JSON model with weights in f32, and one without in the type of its input,
            or in f32 if that holds integers.

    Raises:
        OSError: A file cannot be opened.
        ValueError: A file or an argument is wrong.
        NotImplementedError: The device is missing, or Tarn lacks an operator of the model.
    """
    from tarn._extension import core

    _require_readable(path)
    if weights is not None:
        _require_readable(weights)
    return Model(core.Model(path, weights, str(device), None if dtype is None else _name_of(dtype)))


def _name_of(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    if name not in (*_TYPE_NAMES, *_TYPE_NAMES.values()):
        raise ValueError(f"dtype is {dtype!r}, but must be f32, f64, f16, bf16, u8 or i8")
    return _TYPE_NAMES.get(name, name)


def _require_readable(path: Path) -> None:
    """Raises the OSError that Python programs expect."""
    with open(os.fspath(path), "rb"):
        pass


def _as_array(value: Any) -> Any:
    return value if value is None or hasattr(value, "__dlpack__") else numpy.asarray(value)


def _exported(array: Any) -> Any:
    if isinstance(array, numpy.ndarray):
        return numpy.require(array, _nearest_type(array), "A")
    if array is None:
        return None
    if hasattr(array, "resolve_neg"):  # DLPack would lose the sign of such a view of PyTorch's.
        array = array.resolve_neg()
    # Naming Tarn's stream makes it wait for the work that is still writing the array.
    on_gpu = array.__dlpack_device__()[0] in _GPU_MEMORY
    return array.__dlpack__(stream=_DEFAULT_STREAM) if on_gpu else array.__dlpack__()


def _nearest_type(array: numpy.typing.NDArray[Any]) -> Any:
    """The array's own type if Tarn has it, and otherwise one that holds its values."""
    if array.dtype.kind not in "biuf":
        raise TypeError(f"an input must hold numbers, not {array.dtype}")
    for name in ["bool", "uint8", "int8", "int32", "int64", "float16", "float32"]:
        if numpy.can_cast(array.dtype, name):
            return name
    return "int64" if array.dtype.kind == "u" and array.max(initial=0) < 1 << 63 else "float64"


def _importer_like(array: Any) -> Callable[[Any], Any]:
    """For an array of no known library: NumPy's on the CPU, and otherwise plain DLPack objects."""
    libraries = [array.__array_namespace__()] if hasattr(array, "__array_namespace__") else []
    libraries += [sys.modules.get(cls.__module__.partition(".")[0]) for cls in type(array).__mro__]
    for library in libraries:
        if importer := getattr(library, "from_dlpack", None):
            return importer  # type: ignore[no-any-return]
    on_gpu = array is not None and array.__dlpack_device__()[0] in _GPU_MEMORY
    return (lambda output: output) if on_gpu else numpy.from_dlpack
