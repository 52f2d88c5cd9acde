"""Tarn's kernels inside PyTorch models.

`patch(model)` speeds up a model that exists. The modules here, and `tarn.torch.functional`, stand
in for PyTorch's of the same names in one that you write. They add min and generalised-mean pooling.
"""

from tarn.torch import functional
from tarn.torch._layers import BatchNorm1d, BatchNorm2d, BatchNorm3d, Conv1d, Conv2d
from tarn.torch._own_pooling_layers import (
    AdaptiveMinPool1d,
    AdaptiveMinPool2d,
    AdaptiveMinPool3d,
    GeMPool1d,
    GeMPool2d,
    GeMPool3d,
    MinPool1d,
    MinPool2d,
    MinPool3d,
)
from tarn.torch._patch import patch, unpatch
from tarn.torch._pooling_layers import (
    AdaptiveAvgPool1d,
    AdaptiveAvgPool2d,
    AdaptiveAvgPool3d,
    AdaptiveMaxPool1d,
    AdaptiveMaxPool2d,
    AdaptiveMaxPool3d,
    AvgPool1d,
    AvgPool2d,
    AvgPool3d,
    FractionalMaxPool2d,
    FractionalMaxPool3d,
    LPPool1d,
    LPPool2d,
    LPPool3d,
    MaxPool1d,
    MaxPool2d,
    MaxPool3d,
)

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AdaptiveMinPool1d",
    "AdaptiveMinPool2d",
    "AdaptiveMinPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "BatchNorm1d",
    "BatchNorm2d",
    "BatchNorm3d",
    "Conv1d",
    "Conv2d",
    "FractionalMaxPool2d",
    "FractionalMaxPool3d",
    "GeMPool1d",
    "GeMPool2d",
    "GeMPool3d",
    "LPPool1d",
    "LPPool2d",
    "LPPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MinPool1d",
    "MinPool2d",
    "MinPool3d",
    "functional",
    "patch",
    "unpatch",
]

# Pickles hold these names, so they must not depend on which file a class is in.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
