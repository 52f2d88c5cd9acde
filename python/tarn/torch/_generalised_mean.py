"""Generalised-mean pooling, in PyTorch's operators."""

import math
from typing import Any

import torch
from torch import Tensor

from tarn.torch._windows import dense_format, per_axis


def by_formula(x: Tensor, p: Tensor, rank: int, output_size: Any, eps: float) -> Tensor:
    """Powers are taken relative to each bin's greatest, so they neither overflow nor vanish."""
    sizes = per_axis("output_size", output_size, rank)
    _check(x, p, sizes, eps)
    cells = x.to(torch.promote_types(x.dtype, torch.float32))
    p, limits = p.reshape(()).to(cells.dtype), torch.finfo(cells.dtype)
    cells = cells.clamp(min=max(eps, limits.tiny))
    shares: Any = 1
    # From the last axis back, each becomes two: the bins, and the cells of each.
    for done, size in enumerate(sizes[::-1]):
        cells, share = _binned(cells, x.dim() - 1 - done, size or x.shape[-1 - done])
        shares = shares * share.reshape(*share.shape, *[1, 1] * done)
    axes = tuple(range(-1, -2 * rank, -2))
    side = torch.where(p < 0, -1, 1)
    peak = side * (side * cells.detach()).amax(axes, keepdim=True)
    logarithms = cells.clamp(max=limits.max).log() - peak.clamp(max=limits.max).log()
    mean = ((p * logarithms).exp() * shares).sum(axes, keepdim=True)
    y = (peak * (mean.log() / p).exp()).squeeze(axes).to(x.dtype)
    return y.clone(memory_format=dense_format(x, rank))


def _check(x: Tensor, p: Tensor, sizes: tuple[Any, ...], eps: float) -> None:
    rank = len(sizes)
    if not x.is_floating_point():
        raise TypeError(f"the input is {x.dtype}, but this pooling needs a floating-point type")
    if x.dim() < rank or 0 in x.shape[-rank:]:
        raise ValueError(f"the input is {list(x.shape)}, but needs {rank} axes that are not empty")
    if p.numel() != 1:
        raise ValueError(f"p is {list(p.shape)}, but must be one number")
    if not all(size is None or (isinstance(size, int) and size >= 1) for size in sizes):
        raise ValueError(f"output_size is {sizes}, but takes None or whole numbers from 1 up")
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps is {eps}, but must be finite and not negative")


def _binned(x: Tensor, axis: int, bins: int) -> tuple[Tensor, Tensor]:
    """The cells, and their shares of their bins. A short bin repeats its last, with no share."""
    length = x.shape[axis]
    if length % bins == 0:
        return x.unflatten(axis, (bins, length // bins)), x.new_full((1, 1), bins / length)
    numbers = torch.arange(bins, device=x.device)[:, None]
    first, end = numbers * length // bins, ((numbers + 1) * length + bins - 1) // bins
    places = first + torch.arange(length // bins + 2, device=x.device)
    cells = x.index_select(axis, places.minimum(end - 1).flatten())
    return cells.unflatten(axis, places.shape), (places < end).to(x.dtype) / (end - first)
