"""Runs JSON and ONNX models on arrays, and speeds up PyTorch models.

`tarn.load` needs only NumPy. `tarn.torch`, which is imported on its own, needs PyTorch.
"""

from tarn._model import Model, load

__all__ = ["Model", "load"]


def __getattr__(name: str) -> str:
    if name != "__version__":
        raise AttributeError(f"module 'tarn' has no attribute {name!r}")
    from importlib.metadata import version

    return version("tarn-nn")
