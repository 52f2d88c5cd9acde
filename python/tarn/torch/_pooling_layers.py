"""PyTorch's pooling layers, on `tarn.torch.functional`."""

from typing import Any

from torch import Tensor, nn

from tarn.torch import functional
from tarn.torch._swapped import Swapped
from tarn.torch._windows import Extents, Padding, frozen, is_per_side


class _Pool(Swapped):
    _rank: int
    _extras: tuple[str, ...] = ()
    """The settings that PyTorch's layer lacks. Their defaults are attributes of the class."""

    def __init_subclass__(cls, rank: int | None = None) -> None:
        super().__init_subclass__()
        if rank is not None:
            cls._rank = rank
            cls.__doc__ = f"torch.nn.{cls.__name__}, with the options of `tarn.torch.functional`."

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        extras = {name: kwargs.pop(name) for name in self._extras if name in kwargs}
        super().__init__(*args, **kwargs)
        self.__dict__.update(extras)

    def extra_repr(self) -> str:
        return ", ".join([super().extra_repr(), *self._chosen_extras()])

    def _chosen_extras(self) -> list[str]:
        return [f"{name}={getattr(self, name)!r}" for name in self._extras if name in self.__dict__]

    def _has_extras(self) -> bool:
        return bool(self._chosen_extras()) or is_per_side(frozen(getattr(self, "padding", 0)))


class _MaxPool(_Pool):
    def _in_tarn(self: Any, input: Tensor) -> Any:
        windows = self.kernel_size, self.stride, self.padding, self.dilation
        return functional._extreme_pool(
            "max", self._rank, input, *windows, self.ceil_mode, self.return_indices
        )


class _AvgPool(_Pool):
    _extras: tuple[str, ...] = ("dilation",)
    dilation: Extents = 1
    divisor_override: int | None = None

    def _in_tarn(self: Any, input: Tensor) -> Tensor:
        windows = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisor = self.count_include_pad, self.divisor_override
        return functional._avg_pool(self._rank, input, *windows, *divisor, dilation=self.dilation)


class _LPPool(_Pool):
    _extras = ("padding", "dilation")
    padding: Padding = 0
    dilation: Extents = 1

    def _in_tarn(self: Any, input: Tensor) -> Tensor:
        settings = float(self.norm_type), self.kernel_size, self.stride, self.ceil_mode
        return functional._lp_pool(
            self._rank, input, *settings, padding=self.padding, dilation=self.dilation
        )


class _AdaptiveMaxPool(_Pool):
    def _in_tarn(self: Any, input: Tensor) -> Any:
        return functional._adaptive_extreme_pool(
            "max", self._rank, input, self.output_size, self.return_indices
        )


class _AdaptiveAvgPool(_Pool):
    def _in_tarn(self: Any, input: Tensor) -> Tensor:
        return functional._adaptive_avg_pool(self._rank, input, self.output_size)


class _FractionalMaxPool(_Pool):
    def _in_tarn(self: Any, input: Tensor) -> Any:
        sizes = self.kernel_size, self.output_size, self.output_ratio
        return functional._fractional_max_pool(
            self._rank, input, *sizes, self.return_indices, self._random_samples
        )


class MaxPool1d(_MaxPool, nn.MaxPool1d, rank=1): ...


class MaxPool2d(_MaxPool, nn.MaxPool2d, rank=2): ...


class MaxPool3d(_MaxPool, nn.MaxPool3d, rank=3): ...


class AvgPool1d(_AvgPool, nn.AvgPool1d, rank=1):
    _extras = ("divisor_override", "dilation")

    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # PyTorch's constructor makes a tuple of whatever it is given, even of "same".
        if isinstance(self.padding[0], str):
            self.padding = "".join(self.padding)


class AvgPool2d(_AvgPool, nn.AvgPool2d, rank=2): ...


class AvgPool3d(_AvgPool, nn.AvgPool3d, rank=3): ...


class LPPool1d(_LPPool, nn.LPPool1d, rank=1): ...


class LPPool2d(_LPPool, nn.LPPool2d, rank=2): ...


class LPPool3d(_LPPool, nn.LPPool3d, rank=3): ...


class AdaptiveMaxPool1d(_AdaptiveMaxPool, nn.AdaptiveMaxPool1d, rank=1): ...


class AdaptiveMaxPool2d(_AdaptiveMaxPool, nn.AdaptiveMaxPool2d, rank=2): ...


class AdaptiveMaxPool3d(_AdaptiveMaxPool, nn.AdaptiveMaxPool3d, rank=3): ...


class AdaptiveAvgPool1d(_AdaptiveAvgPool, nn.AdaptiveAvgPool1d, rank=1): ...


class AdaptiveAvgPool2d(_AdaptiveAvgPool, nn.AdaptiveAvgPool2d, rank=2): ...


class AdaptiveAvgPool3d(_AdaptiveAvgPool, nn.AdaptiveAvgPool3d, rank=3): ...


class FractionalMaxPool2d(_FractionalMaxPool, nn.FractionalMaxPool2d, rank=2): ...


class FractionalMaxPool3d(_FractionalMaxPool, nn.FractionalMaxPool3d, rank=3): ...
