"""Runs an operation as one node of PyTorch's autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tarn.torch._internals import has_memory, is_plain, plain_apply
from tarn.torch._operations import Operation
from tarn.torch._plan import Form, Plan
from tarn.torch._plans import plan_for


def run(operation: Operation, *inputs: Tensor | None) -> Any:
    """The operation's results, or None if PyTorch must give them. The first input is plain."""
    plan = plan_for(operation, inputs, torch.is_grad_enabled())
    if plan is None:
        return None
    if plan.wanted:
        return _apply(plan, inputs, *[inputs[i] for i in plan.wanted])
    return plan.results_in(plan.forward(inputs))


class Tarn(torch.autograd.Function):
    """Autograd sees only the inputs that want a gradient, since each costs it time."""

    @staticmethod
    def forward(ctx: Any, plan: Plan, inputs: tuple[Any, ...], *_wanted: Tensor) -> Any:
        memory = plan.forward(inputs)
        ctx.plan = plan
        ctx.save_for_backward(*plan.saved_in(memory))
        # Or backward would be given zeros the size of any indices.
        ctx.set_materialize_grads(False)
        return plan.results_in(memory)

    @staticmethod
    def backward(ctx: Any, dy: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
        plan, saved = ctx.plan, ctx.saved_tensors
        if dy is None:
            return (None,) * (2 + len(plan.wanted))
        is_usual = not torch.is_grad_enabled() and is_plain(dy) and has_memory(dy)
        if is_usual and plan.can_read(saved):
            return None, None, *plan.backward(saved, dy)
        return None, None, *_gradients_in_torch(plan, dict(zip(plan.saves, saved, strict=True)), dy)


_apply = plain_apply(Tarn)


def _gradients_in_torch(plan: Plan, saved: dict[int, Tensor], dy: Tensor) -> Sequence[Tensor]:
    """Goes through PyTorch's operator, so that the gradients can be differentiated in turn."""

    def input_at(i: int, form: Form) -> Tensor:
        if i in saved:
            # The view leaves out what earlier layers did with the same tensor.
            return saved[i].view_as(saved[i])
        zeros = torch.zeros(form.shape, dtype=form.dtype, device=plan.device)
        return zeros.requires_grad_(form.wants_gradient)

    autocast = torch.autocast(plan.device.type, plan.autocast, enabled=plan.autocast is not None)
    with torch.enable_grad(), autocast:
        inputs: list[Any] = [form and input_at(i, form) for i, form in enumerate(plan.inputs)]
        results = plan.operation.in_torch(*inputs)
    y = results[0] if isinstance(results, tuple) else results
    wanted = [inputs[i] for i in plan.wanted]
    return torch.autograd.grad(y, wanted, dy, create_graph=torch.is_grad_enabled())
