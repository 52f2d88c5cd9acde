"""What all of Tarn's modules share."""

import copy
from typing import Any

from torch import nn


class Swapped(nn.Module):
    """A subclass of one of PyTorch's layers that changes only how it runs."""

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript gets PyTorch's own layer, with the same parameters."""
        if not self._is_usual():
            raise NotImplementedError(f"TorchScript has no operator for {self}")
        plain: Any = copy.copy(self)
        plain.__class__ = next(cls for cls in type(self).__mro__ if not issubclass(cls, Swapped))
        return plain

    def _is_usual(self) -> bool:
        """False if it has a setting that PyTorch's layer lacks."""
        return True
