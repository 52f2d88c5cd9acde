"""The pooling layers that PyTorch lacks."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tarn.torch import functional
from tarn.torch._windows import Extents, Padding


class _Pool(nn.Module):
    _rank: int
    _settings: tuple[str, ...]
    """The attributes that its function takes, in order."""

    def __init_subclass__(cls, rank: int | None = None) -> None:
        super().__init_subclass__()
        if rank is not None:
            cls._rank = rank
            cls.__doc__ = cls.__mro__[1].__doc__

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in self._settings)

    def _arguments(self) -> list[Any]:
        return [getattr(self, name) for name in self._settings]


class _MinPool(_Pool):
    """The smallest cell of each window, with the arguments of PyTorch's max pooling."""

    _settings = ("kernel_size", "stride", "padding", "dilation", "ceil_mode", "return_indices")

    def __init__(
        self,
        kernel_size: Extents,
        stride: Extents | None = None,
        padding: Padding = 0,
        dilation: Extents = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        return functional._extreme_pool("min", self._rank, input, *self._arguments())


class _AdaptiveMinPool(_Pool):
    """The smallest cell of each bin, with the arguments of PyTorch's adaptive max pooling."""

    _settings = ("output_size", "return_indices")

    def __init__(
        self, output_size: int | Sequence[int | None], return_indices: bool = False
    ) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        return functional._adaptive_extreme_pool("min", self._rank, input, *self._arguments())


class _GeMPool(_Pool):
    """The generalised mean of each bin, whose exponent is the parameter `p`."""

    _settings = ("eps", "output_size")

    def __init__(
        self, p: float = 3.0, eps: float = 1e-6, output_size: int | Sequence[int | None] = 1
    ) -> None:
        super().__init__()
        if p == 0:
            raise ValueError("p must not be 0")
        self.p = nn.Parameter(torch.full((1,), float(p)))
        self.eps, self.output_size = eps, output_size

    def forward(self, input: Tensor) -> Tensor:
        return functional._gem_pool(self._rank, input, self.p, *self._arguments())


class MinPool1d(_MinPool, rank=1): ...


class MinPool2d(_MinPool, rank=2): ...


class MinPool3d(_MinPool, rank=3): ...


class AdaptiveMinPool1d(_AdaptiveMinPool, rank=1): ...


class AdaptiveMinPool2d(_AdaptiveMinPool, rank=2): ...


class AdaptiveMinPool3d(_AdaptiveMinPool, rank=3): ...


class GeMPool1d(_GeMPool, rank=1): ...


class GeMPool2d(_GeMPool, rank=2): ...


class GeMPool3d(_GeMPool, rank=3): ...
