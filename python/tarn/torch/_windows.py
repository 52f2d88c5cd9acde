"""Sliding windows, and PyTorch formulas for those that its pooling operators do not take."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Extents = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]


class Window(NamedTuple):
    """How windows lie along one axis."""

    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    def overhang(self, length: int, ceil_mode: bool) -> int:
        """How far the last window ends past the padding. It is negative if it ends sooner."""
        room = length + self.before + self.after - self.span
        last = room // self.stride * self.stride
        if ceil_mode and last < room and last + self.stride < length + self.before:
            last += self.stride
        if last < 0 or length == 0:
            raise ValueError(f"a window of {self.span} cells does not fit an axis of {length}")
        return last - room


def frozen(value: Any) -> Any:
    """With tuples for lists, so that it can be a key."""
    if value is None or isinstance(value, (int, str)):
        return value
    if isinstance(value, (tuple, list)):
        return tuple([each if type(each) is int else frozen(each) for each in value])
    return frozen(value.tolist()) if hasattr(value, "tolist") else value


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = value if isinstance(value, tuple) else (value,)
    if len(values) not in (1, rank):
        raise ValueError(
            f"{name} is {value}, but must have one value, or one for each of {rank} axes"
        )
    return values if len(values) == rank else values * rank


def is_per_side(padding: Any) -> bool:
    return isinstance(padding, str) or (
        isinstance(padding, tuple) and any(isinstance(each, tuple) for each in padding)
    )


def windows_for(
    lengths: Sequence[int], kernel: Any, stride: Any, dilation: Any, padding: Any
) -> list[Window]:
    settings = {"kernel_size": kernel, "stride": stride, "dilation": dilation, "padding": padding}
    windows = []
    columns = [per_axis(name, value, len(lengths)) for name, value in settings.items()]
    for length, size, step, spacing, sides in zip(lengths, *columns, strict=True):
        if not all(isinstance(each, int) and each >= 1 for each in (size, step, spacing)):
            raise ValueError("kernel_size, stride and dilation must be whole numbers from 1 up")
        before, after = _amounts(sides, Window(size, step, spacing, 0, 0), length)
        windows.append(Window(size, step, spacing, before, after))
    return windows


def _amounts(sides: Any, window: Window, length: int) -> tuple[int, int]:
    if sides == "same":
        total = max(0, (length - 1) // window.stride * window.stride + window.span - length)
        return total // 2, total - total // 2
    pair = (0, 0) if sides == "valid" else sides if isinstance(sides, tuple) else (sides, sides)
    if len(pair) != 2 or not all(isinstance(amount, int) and amount >= 0 for amount in pair):
        raise ValueError(
            f'padding has {sides!r}, but takes "same", "valid", or for each axis an amount or a '
            "(before, after) pair that is not negative"
        )
    return pair[0], pair[1]


def padded(x: Tensor, windows: Sequence[Window], value: float = 0) -> Tensor:
    sides = [amount for window in windows[::-1] for amount in (window.before, window.after)]
    return F.pad(x, sides, value=value)


def dense_format(x: Tensor, rank: int) -> torch.memory_format:
    """The format that is nearest to x's strides, if it is a batch of 2-D or 3-D images."""
    if rank == 1 or x.dim() != rank + 2 or not 0 < x.stride(1) < x.stride(-1):
        return torch.contiguous_format
    return torch.channels_last if rank == 2 else torch.channels_last_3d


def _to_last_window(x: Tensor, windows: Sequence[Window], ceil_mode: bool, value: float) -> Tensor:
    """x, which is already padded, up to where its last windows end."""
    sides = []
    for length, window in zip(x.shape[-len(windows) :][::-1], windows[::-1], strict=True):
        sides += [0, window.overhang(length - window.before - window.after, ceil_mode)]
    return F.pad(x, sides, value=value)


def average(
    x: Tensor, windows: list[Window], ceil_mode: bool, count_include_pad: bool, divisor: int | None
) -> Tensor:
    def sums(cells: Tensor) -> Tensor:
        cells = _to_last_window(cells, windows, ceil_mode, 0)
        for axis, window in enumerate(windows, cells.dim() - len(windows)):
            cells = cells.unfold(axis, window.span, window.stride)[..., :: window.dilation].sum(-1)
        return cells

    if divisor == 0:
        raise ValueError("divisor_override must not be 0")
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    counted = padded(wide.new_ones(x.shape[-len(windows) :]), windows, count_include_pad)
    y = sums(padded(wide, windows)) / (divisor or sums(counted).clamp(min=1))
    return y.to(x.dtype).contiguous(memory_format=dense_format(x, len(windows)))


def maximum(x: Tensor, windows: list[Window], ceil_mode: bool) -> tuple[Tensor, Tensor]:
    """The values and their indices. A window without input gives -inf and -1."""
    rank = len(windows)

    def framed(cells: Tensor) -> Tensor:
        return _to_last_window(padded(cells, windows, -math.inf), windows, ceil_mode, -math.inf)

    def pooled(cells: Tensor) -> Any:
        kernel, stride, dilation, _, _ = zip(*windows, strict=True)
        pool = getattr(F, f"max_pool{rank}d")
        return pool(cells, kernel, stride, 0, dilation, return_indices=True)

    # Each cell's index, negated so that the largest in a window is its first.
    lengths = x.shape[-rank:]
    numbers = torch.arange(math.prod(lengths), dtype=torch.float64, device=x.device)
    places = framed(-numbers.reshape(1, *lengths))
    # The padding wins a window of -inf only by coming first.
    winners = places.flatten()[pooled(framed(x.detach()))[1]]
    winners = torch.where(winners.isinf(), pooled(places)[0], winners)
    indices = (-winners).nan_to_num(posinf=-1).long()
    y = x.flatten(-rank).gather(-1, indices.clamp(min=0).flatten(-rank)).reshape(indices.shape)
    layout = dense_format(x, rank)
    y = y.masked_fill(indices < 0, -math.inf)
    return y.contiguous(memory_format=layout), indices.contiguous(memory_format=layout)
