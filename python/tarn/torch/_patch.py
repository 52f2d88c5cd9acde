"""Changes the classes of a model's layers, and nothing else about them."""

import functools
from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from tarn.torch import _layers, _pooling_layers
from tarn.torch._swapped import Swapped

# By the class of PyTorch's that each derives from.
_OURS: dict[type, type] = {
    getattr(nn, name): cls
    for module in (_layers, _pooling_layers)
    for name, cls in vars(module).items()
    if isinstance(cls, type) and issubclass(cls, Swapped) and hasattr(nn, name)
}
# By name, since timm need not be installed.
_OURS_FOR_TIMM = {"BatchNormAct2d": _layers.BatchNormAct2d, "Conv2dSame": _layers.Conv2dSame}


def patch(model: nn.Module) -> list[str]:
    """Makes the model's pooling, batch norm and depthwise convolution layers run on Tarn.

    The layers stay the same objects, with their parameters, buffers and hooks, so the state dict
    and any optimiser are as before. A subclass with a `forward` of its own is left alone, except
    for timm's BatchNormAct2d and Conv2dSame.

    Returns:
        The names of the layers that it swapped, as in `model.named_modules()`.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"patch takes a torch.nn.Module, not a {type(model).__name__}")
    swapped = []
    for name, layer in model.named_modules():
        original: Any = type(layer)
        cls: Any = _may_swap(layer) and _class_for(original)
        # The layer may have a use of its own for the name of one of our extra settings.
        if cls and not any(hasattr(layer, extra) for extra in getattr(cls, "_extras", ())):
            layer.__class__ = cls
            cls._look_built_in(layer)
            swapped.append(name)
    return swapped


def unpatch(model: nn.Module) -> list[str]:
    """Gives the model's layers their original classes back, and returns their names.

    Call it before a tool that knows layers by their exact class, as quantisation does.
    """
    restored = []
    for name, layer in model.named_modules():
        is_ours = type(layer).__module__ in ("tarn.torch", __name__)
        if is_ours and isinstance(layer, Swapped) and not layer._has_extras():
            bases: Any = type(layer).__mro__
            layer.__class__ = next(cls for cls in bases if not issubclass(cls, Swapped))
            layer.__dict__.pop("__module__", None)
            restored.append(name)
    return restored


def _may_swap(layer: nn.Module) -> bool:
    # Parametrized and lazy layers change their own classes later.
    return (
        not isinstance(layer, Swapped | nn.modules.lazy.LazyModuleMixin)
        and not parametrize.is_parametrized(layer)
        and "forward" not in vars(layer)
        and (not isinstance(layer, nn.Conv1d | nn.Conv2d) or _layers.is_depthwise(layer))
    )


@functools.cache
def _class_for(original: Any) -> type | None:
    if original in _OURS:
        return _OURS[original]
    runner = next(cls for cls in original.__mro__ if "forward" in vars(cls))
    if runner.__module__.startswith("timm.") and runner.__name__ in _OURS_FOR_TIMM:
        return _derived(original, (_OURS_FOR_TIMM[runner.__name__], original))
    for theirs, ours in _OURS.items():
        if issubclass(original, theirs) and all(
            getattr(original, name, None) is getattr(theirs, name, None)
            for name in ("forward", "_conv_forward")
        ):
            return _derived(original, (original, ours))
    return None


def _derived(original: type, bases: tuple[type, type]) -> type:
    """A class that no module holds, so its pickles name the original instead."""

    def reduce(self: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _empty_layer, (original,), self.__getstate__()

    return type(original.__name__, bases, {"__reduce_ex__": reduce, "__module__": __name__})


def _empty_layer(original: type) -> object:
    """Pickles call this by its name."""
    return object.__new__(_class_for(original) or original)
