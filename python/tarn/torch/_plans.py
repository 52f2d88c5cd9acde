"""Makes a plan for each new form of call, and finds it again."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tarn._extension import core
from tarn.torch._internals import ORDINARY_TYPES, saving_nothing
from tarn.torch._operations import Operation, Pool
from tarn.torch._plan import TYPE_NAMES, Form, Plan, autocast_type


class _Plans:
    """Planning takes milliseconds, which a program whose shapes never repeat would not get back.

    So after the first few hundred, plans must be earned by calls that found one. A form of call
    keeps the answer that it got, since checkpointing needs a layer to run the same way twice.
    """

    FREE_PLANS = 512
    CALLS_PER_PLAN = 128
    MOST_ANSWERS = 1 << 16

    def __init__(self) -> None:
        self._forget()

    def find(
        self, operation: Operation, inputs: tuple[Any, ...], differentiates: bool
    ) -> Plan | None:
        """None if Tarn does not take the call. If PyTorch would not, this may raise its error."""
        if (signature := _signature(inputs, differentiates)) is None:
            return None
        x = inputs[0]
        threads = x.is_cpu and torch.get_num_threads()
        key = signature, type(operation), operation, autocast_type(x), threads
        try:
            plan = self._answers[key]
        except KeyError:
            if len(self._answers) >= self.MOST_ANSWERS:
                self._forget()
            plan = _new_plan(operation, inputs, differentiates) if self._pay(operation) else None
            return self._answers.setdefault(key, plan)
        self._credit += plan is not None
        return plan

    def _pay(self, operation: Operation) -> bool:
        # Networks have few pooling layers, and those may need Tarn to be deterministic.
        if isinstance(operation, Pool):
            return True
        if self._credit < self.CALLS_PER_PLAN:
            return False
        self._credit -= self.CALLS_PER_PLAN
        return True

    def _forget(self) -> None:
        self._answers: dict[object, Plan | None] = {}
        self._credit = self.FREE_PLANS * self.CALLS_PER_PLAN


plans = _Plans()
plan_for = plans.find


def _forms(inputs: tuple[Any, ...], differentiates: bool) -> list[Form | None]:
    return [
        None
        if t is None
        else Form(t.shape, t.stride(), t.dtype, differentiates and t.requires_grad)
        for t in inputs
    ]


def _slow_signature(inputs: tuple[Any, ...], differentiates: bool) -> object:
    return *_forms(inputs, differentiates), *[(type(t), t.device) for t in inputs if t is not None]


_signature: Callable[[tuple[Any, ...], bool], object] = _slow_signature
if _table := getattr(Tensor, "__dlpack_c_exchange_api__", None):  # From PyTorch 2.10 on.
    _signature = functools.partial(core.signature, _table)


def _new_plan(operation: Operation, inputs: tuple[Any, ...], differentiates: bool) -> Plan | None:
    device = inputs[0].device
    is_usual = all(
        t is None or (type(t) in ORDINARY_TYPES and t.device == device and t.dtype in TYPE_NAMES)
        for t in inputs
    )
    if not (is_usual and inputs[0].is_floating_point() and _can_open(device)):
        return None
    forms = _forms(inputs, differentiates)
    stand_ins: list[Any] = [
        form and form.empty(device).requires_grad_(form.wants_gradient) for form in forms
    ]
    # PyTorch checks the call, and shows the shapes, types and strides of its results. Its rules for
    # those differ between operators, devices and versions.
    with saving_nothing():
        shown = operation.in_torch(*stand_ins)
    results = [
        Form(y.shape, y.stride(), y.dtype) for y in (shown if isinstance(shown, tuple) else [shown])
    ]
    try:
        return Plan(operation, forms, results, stand_ins[0])
    except (NotImplementedError, ValueError):
        return None


@functools.cache
def _can_open(device: torch.device) -> bool:
    if device.type != "cpu" and (device.type != "cuda" or torch.version.cuda is None):
        return False
    try:
        core.open_device(str(device))
    except NotImplementedError as error:
        warnings.warn(f"PyTorch's own operators will run on {device}: {error}", stacklevel=1)
        return False
    return True
