"""Pooling with the signatures and the results of `torch.nn.functional`.

Beyond PyTorch's arguments, `padding` may be "same", "valid", or have a (before, after) pair for an
axis, as in `padding=((0, 1), (0, 1))`. Pairs may be of any size. Averages also take `dilation`, and
Lp pooling takes `padding` and `dilation`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

import torch
from torch import Tensor

from tarn.torch._operations import AdaptivePool, SlidingPool
from tarn.torch._pooling import pooled
from tarn.torch._windows import Extents, Padding, frozen, per_axis

_P = ParamSpec("_P")
_R = TypeVar("_R")


def _max_pool(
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
    """The largest cell of each window, and with `return_indices` its place in its plane too."""
    windows = frozen(kernel_size), frozen(stride), frozen(padding), frozen(dilation)
    return pooled(SlidingPool(True, rank, *windows, ceil_mode, return_indices), input)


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
    pool = SlidingPool(False, rank, *windows, ceil_mode, False, count_include_pad, divisor_override)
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
        peaks: Tensor = _max_pool(rank, input.abs() * sign, *windows, dilation, ceil_mode)
        return peaks * sign
    if norm_type == 0:
        raise ValueError("norm_type must not be 0")
    means = _avg_pool(rank, input.pow(norm_type), *windows, ceil_mode, dilation=dilation)
    cells = math.prod(per_axis("kernel_size", frozen(kernel_size), rank))
    # This product is the mean again, but gives a window of zeros a gradient of 0.
    return (means.sign() * torch.relu(means.abs())).mul(cells).pow(1.0 / norm_type)


def _adaptive_max_pool(
    rank: int,
    /,
    input: Tensor,
    output_size: int | Sequence[int | None],
    return_indices: bool = False,
) -> Any:
    """The largest cell of each bin, and with `return_indices` its place in its plane too."""
    return pooled(AdaptivePool(True, rank, frozen(output_size), return_indices), input)


def _adaptive_avg_pool(
    rank: int, /, input: Tensor, output_size: int | Sequence[int | None]
) -> Tensor:
    """The average of each bin."""
    return pooled(AdaptivePool(False, rank, frozen(output_size)), input)  # type: ignore[no-any-return]


def _of_rank(function: Callable[Concatenate[int, _P], _R], rank: int) -> Callable[_P, _R]:
    ranked: Any = functools.partial(function, rank)
    ranked.__name__ = f"{function.__name__[1:]}{rank}d"
    ranked.__doc__ = f"{function.__doc__}\n\nSee torch.nn.functional.{ranked.__name__}."
    return ranked  # type: ignore[no-any-return]


max_pool1d = _of_rank(_max_pool, 1)
max_pool2d = _of_rank(_max_pool, 2)
max_pool3d = _of_rank(_max_pool, 3)
avg_pool1d = _of_rank(_avg_pool, 1)
avg_pool2d = _of_rank(_avg_pool, 2)
avg_pool3d = _of_rank(_avg_pool, 3)
lp_pool1d = _of_rank(_lp_pool, 1)
lp_pool2d = _of_rank(_lp_pool, 2)
lp_pool3d = _of_rank(_lp_pool, 3)
adaptive_max_pool1d = _of_rank(_adaptive_max_pool, 1)
adaptive_max_pool2d = _of_rank(_adaptive_max_pool, 2)
adaptive_max_pool3d = _of_rank(_adaptive_max_pool, 3)
adaptive_avg_pool1d = _of_rank(_adaptive_avg_pool, 1)
adaptive_avg_pool2d = _of_rank(_adaptive_avg_pool, 2)
adaptive_avg_pool3d = _of_rank(_adaptive_avg_pool, 3)
