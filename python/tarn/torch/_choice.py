"""Which calls Tarn takes: those that it runs faster. docs/python.md lists the rules."""

import math

import torch
from torch import Tensor

from tarn.torch._operations import AdaptivePool, FractionalPool, Pool
from tarn.torch._windows import per_axis

# Up to so many elements of x, on the CPU and on a GPU, a call from Python costs about as much as
# Tarn's kernel saves.
_FEWEST_ELEMENTS = {
    "pooling": (1 << 16, 1 << 22),
    "mean": (1 << 17, 1 << 22),
    "generalised mean": (1 << 12, 1 << 16),
    "batch norm": (1 << 18, 1 << 22),
    "depthwise": (1 << 12, 1 << 22),
}
_MOST_TAPS = 81
_SMALLEST_FRACTIONAL_PLANE = 1 << 11


def takes_pooling(pool: Pool, x: Tensor) -> bool:
    if isinstance(pool, AdaptivePool):
        if pool.is_mean():
            return _is_large("mean", x)
    elif not pool.has_torch_operator():
        return True
    # On a GPU, PyTorch adds these gradients up in whatever order its threads arrive.
    is_unordered = isinstance(pool, AdaptivePool) or pool.rank == 3
    if is_unordered and x.is_cuda and x.requires_grad and torch.is_grad_enabled():
        return True
    return _is_large("pooling", x)


def takes_fractional(pool: FractionalPool, x: Tensor) -> bool:
    """Tarn pools at every position, which pays if PyTorch's windows would read even more."""
    if not (x.is_cpu and x.dtype is torch.float32 and _is_large("pooling", x)):
        return False
    if x.requires_grad and torch.is_grad_enabled():
        return False
    plane = math.prod(x.shape[-pool.rank :])
    if pool.output_size is not None:
        share = math.prod(per_axis("output_size", pool.output_size, pool.rank)) / plane
    else:
        share = math.prod(per_axis("output_ratio", pool.output_ratio or 0, pool.rank))
    taps = math.prod(per_axis("kernel_size", pool.kernel, pool.rank))
    return plane >= _SMALLEST_FRACTIONAL_PLANE and bool(share * taps >= 1.5)


def takes_generalised_mean(x: Tensor) -> bool:
    return _is_large("generalised mean", x)


def winners_may_differ(pool: Pool, y: Tensor) -> bool:
    """A window's last NaN wins in PyTorch and in our GPU kernels, but its first in our CPU ones."""
    return pool.kind != "avg" and y.is_cpu and bool(y.detach().sum().isnan())


def takes_batch_norm(x: Tensor, training: bool) -> bool:
    if not _is_large("batch norm", x) or x.dtype is torch.float64:
        return False
    if x.is_cpu:
        return training and x.dtype is torch.float32 and x.dim() > 2 and x.is_contiguous()
    # cuDNN is quicker on planes that our kernel cannot read in vectors. It has only f32 to offer.
    is_cudnns = training and x.dtype is torch.float32 and x.dim() > 2 and x.stride(1) != 1
    return not (is_cudnns and x.stride(1) % 2 == 1 and x.stride(1) < 256)


def takes_depthwise(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> bool:
    taps = math.prod(kernel)
    if not _is_large("depthwise", x, weight=taps // 9 or 1) or taps > _MOST_TAPS:
        return False
    if x.dtype is torch.float64 or x.dim() < 3 or x.layout is not torch.strided:
        return False
    is_channels_last = x.stride(1) == 1
    if x.is_cpu:
        return is_channels_last and (torch.is_grad_enabled() or x.numel() <= 1 << 18)
    return taps > 9 or torch.is_grad_enabled() or not (is_channels_last or max(stride) > 1)


def _is_large(kind: str, x: Tensor, weight: int = 1) -> bool:
    return x.numel() * weight > _FEWEST_ELEMENTS[kind][1 if x.is_cuda else 0]
