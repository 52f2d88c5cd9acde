"""The private parts of PyTorch that Tarn uses, because public ones are missing or too slow."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

_C: Any = torch._C

ORDINARY_TYPES = (Tensor, torch.nn.Parameter)

# torch.compile's own code calls these. The public ones take three times as long.
empty_on_cpu = _C._dynamo.guards._empty_strided_cpu
empty_on_current_gpu = _C._dynamo.guards._empty_strided_cuda
current_gpu: Any = getattr(_C, "_cuda_getDevice", None)
current_stream: Any = getattr(_C, "_cuda_getCurrentRawStream", None)

# A batch of gradients under vmap has none.
has_memory = _C._has_storage
# TorchScript is on its way out of PyTorch.
_jit_trace = getattr(_C, "_get_tracing_state", lambda: None)


def is_transformed() -> bool:
    """Whether this runs under vmap, or anything else from torch.func."""
    return torch._C._are_functorch_transforms_active()


def has_known_size(x: Any) -> bool:
    """Whether x's size can be read without a tracer taking note. It is quicker than `is_plain`."""
    return type(x) in ORDINARY_TYPES and not torch.compiler.is_compiling() and _jit_trace() is None


def is_plain(x: Any) -> bool:
    """Whether x is ordinary memory, and nothing needs to see the operators that run on it."""
    return (
        has_known_size(x)
        and not _C._are_functorch_transforms_active()
        and _C._len_torch_dispatch_stack() == 0
        and (not _C._is_torch_function_mode_enabled() or _only_sets_default_device())
        and forward_ad._current_level < 0
        and x.layout is torch.strided
        and not x.is_nested
        and not x.is_neg()
    )


def _only_sets_default_device() -> bool:
    modes = torch.overrides._get_current_function_mode_stack()
    return all(isinstance(mode, DeviceContext) for mode in modes)


def plain_apply(function: Any) -> Any:
    """`function.apply`, without the microseconds that it spends on what `is_plain` rules out."""
    return super(torch.autograd.Function, function).apply  # type: ignore[misc]


def saving_nothing() -> AbstractContextManager[None]:
    """Keeps what autograd would save from the user's hooks, such as those of checkpointing."""
    if not _C._autograd._saved_tensors_hooks_is_enabled():
        return nullcontext()
    return torch.autograd.graph.saved_tensors_hooks(lambda _: None, lambda _: torch.empty(0))
