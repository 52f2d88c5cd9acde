"""PyTorch's batch norms and convolutions, and timm's variants of them."""

from typing import Any

import torch
from torch import Tensor, nn

from tarn.torch._choice import takes_batch_norm, takes_depthwise
from tarn.torch._eager import run
from tarn.torch._internals import has_known_size, is_plain
from tarn.torch._operations import BatchNorm, Depthwise
from tarn.torch._plan import autocast_type
from tarn.torch._swapped import Swapped
from tarn.torch._windows import frozen


def _normalized(layer: Any, x: Tensor) -> Tensor | None:
    """None if PyTorch must do it."""
    if not (has_known_size(x) and takes_batch_norm(x, layer.training) and is_plain(x)):
        return None
    mean, variance = layer.running_mean, layer.running_var
    training = layer.training or (mean is None and variance is None)
    updates = layer.training and layer.track_running_stats
    if updates and layer.momentum is None:
        return None  # The momentum would be another at each step, and each needs a plan.
    if layer.training and not updates:
        mean = variance = None
    layer._check_input_dim(x)
    norm = BatchNorm(training, layer.momentum if updates else 0.0, layer.eps)
    count = layer.num_batches_tracked if updates else None
    return run(norm, x, mean, variance, layer.weight, layer.bias, count)  # type: ignore[no-any-return]


def is_depthwise(layer: Any) -> bool:
    return bool(1 < layer.groups == layer.in_channels == layer.out_channels)


def _convolved(layer: Any, x: Tensor, pads_first: bool) -> Tensor | None:
    """None if PyTorch must do it."""
    if not (has_known_size(x) and takes_depthwise(x, layer.kernel_size, layer.stride)):
        return None
    if not is_plain(x) or x.dim() != len(layer.stride) + 2 or not is_depthwise(layer):
        return None
    weight = layer.weight
    shape = tuple(weight.shape)
    if shape[:2] != (layer.groups, 1):
        return None
    if x.dtype is torch.float32 and (dtype := autocast_type(x)):
        x = x.to(dtype)  # So that only the smaller copy is saved, as in PyTorch.
    padding = "same" if pads_first else frozen(layer.padding)
    windows = shape[2:], frozen(layer.stride), padding, frozen(layer.dilation)
    convolution = Depthwise(*windows, pads_first)
    return run(convolution, x, weight, layer.bias)  # type: ignore[no-any-return]


class _BatchNorm(Swapped):
    _in_tarn = _normalized


class BatchNorm1d(_BatchNorm, nn.BatchNorm1d):
    """torch.nn.BatchNorm1d, on Tarn's kernels where those are faster."""


class BatchNorm2d(_BatchNorm, nn.BatchNorm2d):
    """torch.nn.BatchNorm2d, on Tarn's kernels where those are faster."""


class BatchNorm3d(_BatchNorm, nn.BatchNorm3d):
    """torch.nn.BatchNorm3d, on Tarn's kernels where those are faster."""


class _Conv(Swapped):
    def _in_tarn(self: Any, x: Tensor) -> Any:
        return _convolved(self, x, pads_first=False) if self.padding_mode == "zeros" else None


class Conv1d(_Conv, nn.Conv1d):
    """torch.nn.Conv1d. If it is depthwise, it runs on Tarn's kernels where those are faster."""


class Conv2d(_Conv, nn.Conv2d):
    """torch.nn.Conv2d. If it is depthwise, it runs on Tarn's kernels where those are faster."""


class _TimmLayer(Swapped):
    """timm calls its input `x`, which callers may give by keyword."""

    _swapped_forward = Swapped.forward

    def forward(self, x: Tensor):  # type: ignore[no-untyped-def]  # noqa: ANN202
        return self._swapped_forward(x)


class BatchNormAct2d(_TimmLayer):
    """Goes in front of timm's class of this name."""

    def _in_tarn(self: Any, x: Tensor) -> Any:
        y = _normalized(self, x)
        return None if y is None else self.act(self.drop(y))


class Conv2dSame(_TimmLayer):
    """Goes in front of timm's class of this name."""

    def _in_tarn(self, x: Tensor) -> Any:
        return _convolved(self, x, pads_first=True)
