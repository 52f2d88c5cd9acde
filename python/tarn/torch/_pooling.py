"""Sends a pooling call to Tarn's kernels or to PyTorch."""

from typing import Any

import torch
from torch import Tensor

from tarn.torch._choice import (
    takes_fractional,
    takes_generalised_mean,
    takes_pooling,
    winners_may_differ,
)
from tarn.torch._eager import run
from tarn.torch._internals import has_known_size, is_plain
from tarn.torch._operations import FractionalPool, GeneralisedMean, Pool

# Earlier versions cannot tell compiling from exporting, whose graphs must hold no custom operator.
COMPILES_TO_TARN = bool(torch.__version__ >= "2.10")
if COMPILES_TO_TARN:
    from tarn.torch import _compiled


def pooled(pool: Pool, x: Tensor) -> Any:
    if COMPILES_TO_TARN and torch.compiler.is_compiling():
        return _compiled.pooled(pool, x)
    is_ours = has_known_size(x) and takes_pooling(pool, x) and is_plain(x)
    results = run(pool, x) if is_ours else None
    if results is None:
        return pool.in_torch(x)
    y = results[0] if pool.return_indices else results
    has_winners = pool.return_indices or y.requires_grad
    return pool.in_torch(x) if has_winners and winners_may_differ(pool, y) else results


def fractionally_pooled(pool: FractionalPool, x: Tensor, samples: Tensor | None) -> Any:
    """None if PyTorch must do it."""
    if not (has_known_size(x) and x.dim() - pool.rank in (1, 2) and takes_fractional(pool, x)):
        return None
    if not is_plain(x) or not (samples is None or is_plain(samples)):
        return None
    if samples is None:
        # PyTorch's own draw, so that a seed gives the same windows.
        batch, channels = (1, *x.shape[: -pool.rank])[-2:]
        samples = torch.rand(batch, channels, pool.rank, dtype=x.dtype, device=x.device)
    y = run(pool, x, samples.detach())
    return pool.in_torch(x, samples) if y is None else y


def generalised_mean(mean: GeneralisedMean, x: Tensor, p: Tensor) -> Tensor:
    is_ours = has_known_size(x) and takes_generalised_mean(x) and is_plain(x) and is_plain(p)
    y = run(mean, x, p) if is_ours else None
    return mean.in_torch(x, p) if y is None else y
