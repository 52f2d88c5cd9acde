"""What Tarn can do in PyTorch's place. Each operation is its settings, and two ways to run."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import torch.nn.functional as F
from torch import Tensor

from tarn.torch import _generalised_mean, _windows
from tarn.torch._windows import Window, per_axis, windows_for

if TYPE_CHECKING:
    from tarn._core import Layer, Site


class Operation(Protocol):
    def in_torch(self, *inputs: Any) -> Any:
        """PyTorch's result, which is the specification."""

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        """The same with Tarn's kernels, for an input that `in_torch` has accepted."""

    def decisive_inputs(self) -> tuple[int, ...]:
        """The positions of those whose values the gradients depend on."""


KINDS = ("avg", "max", "min")


def _minimum(maximum: Callable[[Tensor], Any], x: Tensor) -> Any:
    """PyTorch has no min pooling, so this reverses the order of the values twice."""
    reverse = Tensor.neg if x.is_floating_point() else Tensor.bitwise_not
    results = maximum(reverse(x))
    return (reverse(results[0]), results[1]) if isinstance(results, tuple) else reverse(results)


class SlidingPool(NamedTuple):
    kind: str
    rank: int
    kernel: Any
    stride: Any
    padding: Any
    dilation: Any
    ceil_mode: bool
    return_indices: bool = False
    count_include_pad: bool = True
    divisor: int | None = None

    def windows(self, x: Tensor) -> list[Window]:
        if x.dim() not in (self.rank + 1, self.rank + 2):
            raise ValueError(
                f"the input is {list(x.shape)}, but must have {self.rank + 1} or "
                f"{self.rank + 2} axes"
            )
        stride = self.kernel if self.stride in (None, ()) else self.stride
        return windows_for(x.shape[-self.rank :], self.kernel, stride, self.dilation, self.padding)

    def has_torch_operator(self) -> bool:
        if self.padding != 0 and _windows.is_per_side(self.padding):
            return False
        return self.kind != "avg" or (
            self.dilation in (1, (1,) * self.rank) and (self.rank > 1 or self.divisor is None)
        )

    def in_torch(self, x: Tensor) -> Any:
        if self.kind == "min":
            return _minimum(self._replace(kind="max").in_torch, x)
        if not self.has_torch_operator():
            return self._by_formula(x)
        pool = getattr(F, f"{self.kind}_pool{self.rank}d")
        given = (x, self.kernel, () if self.stride is None else self.stride, self.padding)
        if self.kind == "max":
            return pool(*given, self.dilation, self.ceil_mode, self.return_indices)
        divisor = () if self.divisor is None else (self.divisor,)
        return pool(*given, self.ceil_mode, self.count_include_pad, *divisor)

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        return site.pooling(
            self.kind, self.rank, self.windows(x), bool(self.count_include_pad), self.divisor or 0
        )

    def decisive_inputs(self) -> tuple[int, ...]:
        return () if self.kind == "avg" else (0,)

    def _by_formula(self, x: Tensor) -> Any:
        windows = self.windows(x)
        if not x.is_floating_point():
            raise TypeError(f"the input is {x.dtype}, but this pooling needs a floating-point type")
        if self.kind == "max":
            y, indices = _windows.maximum(x, windows, self.ceil_mode)
            return (y, indices) if self.return_indices else y
        return _windows.average(x, windows, self.ceil_mode, self.count_include_pad, self.divisor)


class AdaptivePool(NamedTuple):
    kind: str
    rank: int
    output_size: Any
    return_indices: bool = False

    def in_torch(self, x: Tensor) -> Any:
        if self.kind == "min":
            return _minimum(self._replace(kind="max").in_torch, x)
        if self.kind == "max":
            pool = getattr(F, f"adaptive_max_pool{self.rank}d")
            return pool(x, self.output_size, self.return_indices)
        return getattr(F, f"adaptive_avg_pool{self.rank}d")(x, self.output_size)

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        return site.pooling(self.kind, self.rank, [], True, 0)

    def decisive_inputs(self) -> tuple[int, ...]:
        return () if self.kind == "avg" else (0,)

    def is_mean(self) -> bool:
        return self.kind == "avg" and self.output_size in (1, (1,) * self.rank)


Pool = SlidingPool | AdaptivePool


class FractionalPool(NamedTuple):
    """Its inputs are x and the samples."""

    rank: int
    kernel: Any
    output_size: Any
    output_ratio: Any

    def in_torch(self, *inputs: Any) -> Any:
        x, samples = inputs
        pool = getattr(F, f"fractional_max_pool{self.rank}d")
        # A plan is made with unset values, which would place windows outside x.
        return pool(x, *self[1:], _random_samples=samples.nan_to_num(0).clamp(0, 1))

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        return site.fractional_pooling(per_axis("kernel_size", self.kernel, self.rank))

    def decisive_inputs(self) -> tuple[int, ...]:
        return 0, 1


class GeneralisedMean(NamedTuple):
    """Its inputs are x and the exponent."""

    rank: int
    output_size: Any
    eps: float

    def in_torch(self, *inputs: Any) -> Tensor:
        x, p = inputs
        return _generalised_mean.by_formula(x, p, *self)

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        return site.generalised_mean(self.rank, self.eps)

    def decisive_inputs(self) -> tuple[int, ...]:
        return 0, 1


class BatchNorm(NamedTuple):
    """Its inputs are x, the running mean and variance, the weight, the bias, and a count."""

    training: bool
    momentum: float
    eps: float

    def in_torch(self, *inputs: Any) -> Tensor:
        x, mean, variance, weight, bias, _ = inputs
        return F.batch_norm(x, mean, variance, weight, bias, *self)

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        return site.batch_norm(bool(self.training), self.momentum, self.eps)

    def decisive_inputs(self) -> tuple[int, ...]:
        return (0, 3) if self.training else (0, 1, 2, 3)


class Depthwise(NamedTuple):
    """Its inputs are x, the weight and the bias."""

    kernel: tuple[int, ...]
    stride: Any
    padding: Any
    dilation: Any
    pads_first: bool
    """Whether the padding is a step of its own, which lets it be "same" at any stride."""

    def windows(self, x: Tensor) -> list[Window]:
        return windows_for(x.shape[2:], self.kernel, self.stride, self.dilation, self.padding)

    def in_torch(self, *inputs: Any) -> Tensor:
        (x, weight, bias), padding = inputs, self.padding
        if self.pads_first:
            x, padding = _windows.padded(x, self.windows(x)), 0
        convolve = F.conv1d if len(self.kernel) == 1 else F.conv2d
        return convolve(x, weight, bias, self.stride, padding, self.dilation, weight.shape[0])

    def in_tarn(self, site: Site, x: Tensor) -> Layer:
        return site.depthwise(self.windows(x))

    def decisive_inputs(self) -> tuple[int, ...]:
        return 0, 1
