"""Pooling with the signatures and the results of `torch.nn.functional`.

Beyond PyTorch's arguments, `padding` may be "same", "valid", or have a (before, after) pair for an
axis, as in `padding=((0, 1), (0, 1))`. Pairs may be of any size. Averages also take `dilation`, and
Lp pooling takes `padding` and `dilation`. Min pooling and generalised-mean pooling are Tarn's own.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from tarn.torch._operations import AdaptivePool, FractionalPool, GeneralisedMean, SlidingPool
from tarn.torch._pooling import fractionally_pooled, generalised_mean, pooled
from tarn.torch._windows import Extents, Padding, frozen, per_axis

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _extreme_pool(
    kind: str,
    rank: int,
    /,
    input: Tensor,
    kernel_size: Extents,
    stride: Extents | None = None,
    padding: Padding = 0,
    dilation: Extents = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """The winning cell of each window, and with `return_indices` its place in its plane too."""
    windows = frozen(kernel_size), frozen(stride), frozen(padding), frozen(dilation)
    return pooled(SlidingPool(kind, rank, *windows, ceil_mode, return_indices), input)


def _avg_pool(
    rank: int,
    /,
    input: Tensor,
    kernel_size: Extents,
    stride: Extents | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    dilation: Extents = 1,
) -> Tensor:
    """The average of each window."""
    windows = frozen(kernel_size), frozen(stride), frozen(padding), frozen(dilation)
    pool = SlidingPool("avg", rank, *windows, ceil_mode, False, count_include_pad, divisor_override)
    return pooled(pool, input)  # type: ignore[no-any-return]


def _lp_pool(
    rank: int,
    /,
    input: Tensor,
    norm_type: float,
    kernel_size: Extents,
    stride: Extents | None = None,
    ceil_mode: bool = False,
    *,
    padding: Padding = 0,
    dilation: Extents = 1,
) -> Tensor:
    """The root of each window's sum of powers. Like PyTorch, it takes no magnitudes first."""
    windows = kernel_size, stride, padding
    if norm_type in (math.inf, -math.inf):
        sign = math.copysign(1, norm_type)
        peaks: Tensor = _extreme_pool(
            "max", rank, input.abs() * sign, *windows, dilation, ceil_mode
        )
        return peaks * sign
    if norm_type == 0:
        raise ValueError("norm_type must not be 0")
    means = _avg_pool(rank, input.pow(norm_type), *windows, ceil_mode, dilation=dilation)
    cells = math.prod(per_axis("kernel_size", frozen(kernel_size), rank))
    # This product is the mean again, but gives a window of zeros a gradient of 0.
    return (means.sign() * torch.relu(means.abs())).mul(cells).pow(1.0 / norm_type)


def _adaptive_extreme_pool(
    kind: str,
    rank: int,
    /,
    input: Tensor,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
) -> Any:
    """The winning cell of each bin, and with `return_indices` its place in its plane too."""
    return pooled(AdaptivePool(kind, rank, frozen(output_size), return_indices), input)


def _adaptive_avg_pool(
    rank: int, /, input: Tensor, output_size: int | Sequence[int | None]
) -> Tensor:
    """The average of each bin."""
    return pooled(AdaptivePool("avg", rank, frozen(output_size)), input)  # type: ignore[no-any-return]


def _fractional_max_pool(
    rank: int,
    /,
    input: Tensor,
    kernel_size: Extents,
    output_size: Extents | None = None,
    output_ratio: float | Sequence[float] | None = None,
    return_indices: bool = False,
    _random_samples: Tensor | None = None,
) -> Any:
    """The largest cell of each window, where the windows lie at random steps."""
    sizes = kernel_size, output_size, output_ratio
    if not return_indices:
        y = fractionally_pooled(FractionalPool(rank, *frozen(sizes)), input, _random_samples)
        if y is not None:
            return y
    return getattr(F, f"fractional_max_pool{rank}d")(input, *sizes, return_indices, _random_samples)


def _gem_pool(
    rank: int,
    /,
    input: Tensor,
    p: float | Tensor = 3.0,
    eps: float = 1e-6,
    output_size: int | Sequence[int | None] = 1,
) -> Tensor:
    """The `p`-th root of each bin's mean of `input.clamp(min=eps) ** p`, without overflow."""
    if not isinstance(p, Tensor):
        if p == 0:
            raise ValueError("p must not be 0")
        p = input.new_full((1,), p, dtype=torch.promote_types(input.dtype, torch.float32))
    return generalised_mean(GeneralisedMean(rank, frozen(output_size), eps), input, p)


def _of_rank(function: Callable[Concatenate[int, _P], _R], rank: int) -> Callable[_P, _R]:
    return _named(functools.partial(function, rank), f"{function.__name__[1:]}{rank}d")  # type: ignore[no-any-return]


def _of_kind(
    function: Callable[Concatenate[str, int, _P], _R], kind: str, rank: int
) -> Callable[_P, _R]:
    name = f"{function.__name__[1:].replace('extreme', kind)}{rank}d"
    return _named(functools.partial(function, kind, rank), name)  # type: ignore[no-any-return]


def _named(partial: Any, name: str) -> Any:
    partial.__name__ = name
    see = f"\n\nSee torch.nn.functional.{name}." if hasattr(F, name) else ""
    partial.__doc__ = f"{partial.func.__doc__}{see}"
    return partial


max_pool1d = _of_kind(_extreme_pool, "max", 1)
max_pool2d = _of_kind(_extreme_pool, "max", 2)
max_pool3d = _of_kind(_extreme_pool, "max", 3)
min_pool1d = _of_kind(_extreme_pool, "min", 1)
min_pool2d = _of_kind(_extreme_pool, "min", 2)
min_pool3d = _of_kind(_extreme_pool, "min", 3)
avg_pool1d = _of_rank(_avg_pool, 1)
avg_pool2d = _of_rank(_avg_pool, 2)
avg_pool3d = _of_rank(_avg_pool, 3)
lp_pool1d = _of_rank(_lp_pool, 1)
lp_pool2d = _of_rank(_lp_pool, 2)
lp_pool3d = _of_rank(_lp_pool, 3)
adaptive_max_pool1d = _of_kind(_adaptive_extreme_pool, "max", 1)
adaptive_max_pool2d = _of_kind(_adaptive_extreme_pool, "max", 2)
adaptive_max_pool3d = _of_kind(_adaptive_extreme_pool, "max", 3)
adaptive_min_pool1d = _of_kind(_adaptive_extreme_pool, "min", 1)
adaptive_min_pool2d = _of_kind(_adaptive_extreme_pool, "min", 2)
adaptive_min_pool3d = _of_kind(_adaptive_extreme_pool, "min", 3)
adaptive_avg_pool1d = _of_rank(_adaptive_avg_pool, 1)
adaptive_avg_pool2d = _of_rank(_adaptive_avg_pool, 2)
adaptive_avg_pool3d = _of_rank(_adaptive_avg_pool, 3)
fractional_max_pool2d = _of_rank(_fractional_max_pool, 2)
fractional_max_pool3d = _of_rank(_fractional_max_pool, 3)
gem_pool1d = _of_rank(_gem_pool, 1)
gem_pool2d = _of_rank(_gem_pool, 2)
gem_pool3d = _of_rank(_gem_pool, 3)

# Tarn's kernels would not be faster than these.
max_unpool1d = F.max_unpool1d
max_unpool2d = F.max_unpool2d
max_unpool3d = F.max_unpool3d
