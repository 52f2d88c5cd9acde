"""An operation made ready for one form of input. Its memory and its stream are PyTorch's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tarn._extension import core
from tarn.torch import _internals
from tarn.torch._operations import Operation

TYPE_NAMES = {
    torch.int64: "i64",
    torch.float32: "f32",
    torch.float64: "f64",
    torch.float16: "f16",
    torch.bfloat16: "bf16",
}


class Form(NamedTuple):
    """A tensor without its memory."""

    shape: Sequence[int]
    strides: Sequence[int]
    dtype: torch.dtype
    wants_gradient: bool = False

    def empty(self, device: torch.device) -> Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)

    def lies_like(self, strides: Sequence[int]) -> bool:
        return strides == self.strides or all(
            length == 1 or own == other
            for length, own, other in zip(self.shape, self.strides, strides, strict=True)
        )

    def for_core(self) -> tuple[Sequence[int], Sequence[int], str, bool]:
        return self.shape, self.strides, TYPE_NAMES[self.dtype], self.wants_gradient


class Plan:
    """Raises NotImplementedError or ValueError for a call that Tarn's kernels do not take.

    A step of training is often bound by the host, so the two passes do as little as they can.
    """

    def __init__(
        self, operation: Operation, inputs: list[Form | None], results: list[Form], x: Tensor
    ) -> None:
        self.operation, self.inputs, self.results = operation, inputs, results
        self.device, self.autocast = x.device, autocast_type(x)
        self._gpu = self.device.index
        site = core.Site(
            str(self.device),
            [form and form.for_core() for form in inputs],
            [form.for_core() for form in results],
        )
        self._layer = layer = operation.in_tarn(site, x)

        self.wanted = [i for i, form in enumerate(inputs) if form and form.wants_gradient]
        """The positions of the inputs that get a gradient."""
        kept = len(inputs) + len(results)
        self._read_count = len(reads := [*layer.reads(), kept])
        self.saves = reads + [i for i in operation.decisive_inputs() if i not in reads]
        """The positions, in what `forward` returns, of what our gradient or PyTorch's needs."""

        operands: list[Any] = [*inputs, *results]
        self._read_forms: list[Form] = [operands[i] for i in layer.reads()]
        gradients = [
            form if form.lies_like(strides) else form._replace(strides=tuple(strides))
            for form, strides in zip(
                [operands[i] for i in self.wanted], layer.gradient_strides(), strict=True
            )
        ]
        forward_bytes, backward_bytes = layer.scratch_bytes()
        self._forward_memory = _to_allocate(results, layer.kept_bytes(), forward_bytes)
        self._backward_memory = _to_allocate(gradients, backward_bytes)

    def forward(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The inputs, the results, the bytes that are kept for `backward`, and scratch."""
        allocate, stream = self._allocator_and_stream()
        memory = (*inputs, *[each and allocate(*each) for each in self._forward_memory])
        self._layer.forward(memory, stream)
        return memory

    def results_in(self, memory: tuple[Any, ...]) -> Any:
        """Of what `forward` returned: y, or y and its indices."""
        first = len(self.inputs)
        return memory[first] if len(self.results) == 1 else memory[first : first + 2]

    def saved_in(self, memory: tuple[Any, ...]) -> list[Any]:
        return [memory[i] for i in self.saves]

    def can_read(self, saved: Sequence[Tensor]) -> bool:
        """Hooks on saved tensors may have changed their strides."""
        for form, tensor in zip(self._read_forms, saved, strict=False):
            if (strides := tensor.stride()) != form.strides and not form.lies_like(strides):
                return False
        return True

    def backward(self, saved: Sequence[Any], dy: Tensor) -> list[Any]:
        """The gradients that are wanted, from the tensors that it `saves`."""
        if not self.results[0].lies_like(dy.stride()):
            dy = self.results[0].empty(self.device).copy_(dy)
        allocate, stream = self._allocator_and_stream()
        *gradients, scratch = [each and allocate(*each) for each in self._backward_memory]
        self._layer.backward((*saved[: self._read_count], dy, *gradients, scratch), stream)
        return gradients

    def _allocator_and_stream(self) -> tuple[Callable[..., Tensor], int]:
        if self._gpu is None:
            return _internals.empty_on_cpu, 0
        stream = _internals.current_stream(self._gpu)
        if _internals.current_gpu() == self._gpu:
            return _internals.empty_on_current_gpu, stream
        return lambda *form: Form(*form).empty(self.device), stream


def _to_allocate(forms: list[Form], *byte_counts: int) -> list[tuple[Any, ...] | None]:
    # On the CPU, bytes come aligned to 64, which is all that the built-in backends need.
    blocks = [((count,), (1,), torch.uint8) if count else None for count in byte_counts]
    return [*[(tuple(form.shape), form.strides, form.dtype) for form in forms], *blocks]


def autocast_type(x: Tensor) -> torch.dtype | None:
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
