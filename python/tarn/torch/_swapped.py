"""What all of Tarn's modules share."""

# ruff: noqa: ANN202

from types import FunctionType
from typing import Any

import torch
from torch import Tensor, nn


class Swapped(nn.Module):
    """A subclass of another library's layer that changes only how it runs."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        # TorchScript cannot follow `super()`, but compiles a method that has a name of its own.
        theirs = super().forward
        cls._original_forward = FunctionType(
            theirs.__code__, theirs.__globals__, "_original_forward", closure=theirs.__closure__
        )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._look_built_in()

    def forward(self, input: Tensor):  # type: ignore[no-untyped-def]
        # TorchScript drops this branch, and works the result's type out from the other.
        if not torch.jit.is_scripting():
            y = self._in_tarn(input)
            if y is not None:
                return y
        return self._original_forward(input)

    def __prepare_scriptable__(self) -> nn.Module:
        if self._has_extras():
            raise NotImplementedError(f"TorchScript has no operator for {self}")
        return self

    def _in_tarn(self, x: Tensor) -> Any:
        """The result, or None if the original layer must give it."""

    def _has_extras(self) -> bool:
        """Whether it has a setting that the original layer lacks."""
        return False

    def _look_built_in(self) -> None:
        """torch.fx keeps a layer whole if this attribute says that it is PyTorch's."""
        if type(self).__module__ == "tarn.torch":
            self.__dict__["__module__"] = "torch.nn"
