"""Pooling under torch.compile, as a custom operator."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tarn.torch._choice import takes_pooling, winners_may_differ
from tarn.torch._internals import ORDINARY_TYPES, is_transformed
from tarn.torch._operations import KINDS, AdaptivePool, Pool, SlidingPool
from tarn.torch._plans import plan_for
from tarn.torch._windows import dense_format


@torch.compiler.assume_constant_result
def _is_exporting() -> bool:
    """If some versions of the compiler saw this call, they would always answer that it is."""
    return torch.compiler.is_exporting()


def pooled(pool: Pool, x: Tensor) -> Any:
    # Unless this is returned, only its shape and type are used, and the compiler drops it.
    theirs = pool.in_torch(x)
    if (
        _is_exporting()
        or is_transformed()
        or type(x) not in ORDINARY_TYPES
        or not ((x.is_cuda or x.is_cpu) and x.is_floating_point())
        or pool.return_indices
        or (isinstance(pool, AdaptivePool) and pool.is_mean())
        or not takes_pooling(pool, x)
    ):
        return theirs
    settings = [KINDS.index(pool.kind)]
    if isinstance(pool, SlidingPool):
        settings += [int(pool.ceil_mode), int(pool.count_include_pad), pool.divisor or 0]
        settings += [number for window in pool.windows(x) for number in window]
    return _forward(x.to(theirs.dtype), list(theirs.shape[-pool.rank :]), settings)


def _pool_from(lengths: Sequence[int], settings: Sequence[int]) -> Pool:
    """Undoes the flattening above. A graph can hold only tensors and numbers."""
    rank = len(lengths)
    if len(settings) == 1:
        return AdaptivePool(KINDS[settings[0]], rank, tuple(lengths))
    kind, ceil_mode, count_include_pad, divisor, *windows = settings
    kernel, stride, dilation, before, after = (tuple(windows[i::5]) for i in range(5))
    is_usual = before == after and all(2 * n <= k for n, k in zip(before, kernel, strict=True))
    padding = before if is_usual else tuple(zip(before, after, strict=True))
    pool = SlidingPool(KINDS[kind], rank, kernel, stride, padding, dilation, bool(ceil_mode))
    return pool._replace(count_include_pad=bool(count_include_pad), divisor=divisor or None)


# They follow x's format, so the compiler stays free to choose that.
_ANY_STRIDES = (torch.Tag.flexible_layout,)


@torch.library.custom_op("tarn::pool", mutates_args=(), tags=_ANY_STRIDES)
def _forward(x: Tensor, lengths: list[int], settings: list[int]) -> Tensor:
    pool = _pool_from(lengths, settings)
    plan = plan_for(pool, (x,), False)
    y = pool.in_torch(x) if plan is None else plan.results_in(plan.forward((x,)))
    return y.contiguous(memory_format=dense_format(x, pool.rank))


@_forward.register_fake
def _forward_form(x: Tensor, lengths: list[int], settings: list[int]) -> Tensor:
    shape = [*x.shape[: -len(lengths)], *lengths]
    layout = dense_format(x, len(lengths))
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


@torch.library.custom_op("tarn::pool_backward", mutates_args=(), tags=_ANY_STRIDES)
def _backward(x: Tensor, dy: Tensor, lengths: list[int], settings: list[int]) -> Tensor:
    """It finds any winners again, since a graph must know the size of whatever it saves."""
    pool = _pool_from(lengths, settings)
    plan = plan_for(pool, (x.detach().requires_grad_(),), True)
    saved: list[Any] = [None]  # An average keeps nothing.
    if plan is not None and pool.kind != "avg":
        memory = plan.forward((x,))
        saved = plan.saved_in(memory)
        plan = None if winners_may_differ(pool, plan.results_in(memory)) else plan
    (dx,) = torch.func.vjp(pool.in_torch, x)[1](dy) if plan is None else plan.backward(saved, dy)
    return dx.contiguous(memory_format=dense_format(x, pool.rank))


@_backward.register_fake
def _backward_form(x: Tensor, dy: Tensor, lengths: list[int], settings: list[int]) -> Tensor:
    return torch.empty_like(x, memory_format=dense_format(x, len(lengths)))


def _save(ctx: Any, inputs: tuple[Tensor, list[int], list[int]], output: Tensor) -> None:
    x, *ctx.arguments = inputs
    ctx.save_for_backward(x)


_forward.register_autograd(
    lambda ctx, dy: (_backward(*ctx.saved_tensors, dy, *ctx.arguments), None, None),
    setup_context=_save,
)
