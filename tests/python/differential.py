"""Random inputs, and the comparison of a call on Tarn with the same call on PyTorch."""

import torch

FLOATS = [torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64]
TOLERANCE = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 3e-3, torch.bfloat16: 2e-2}


def strided(dice, values):
    """The same values, in any layout."""
    last = [0, *range(2, values.dim()), 1]
    layout = dice.choice(["first", "last", "last", "sliced", "sliced last", "permuted"])
    order = list(range(values.dim()))
    if layout == "permuted":
        dice.shuffle(order)
    elif "last" in layout and values.dim() > 2:
        order = last
    shape = [values.shape[axis] for axis in order]
    memory = values.new_zeros(shape)
    if "sliced" in layout:
        axis, step = dice.randrange(len(shape)), dice.choice([1, 2])
        shape[axis] = shape[axis] * step + 1
        memory = values.new_zeros(shape)[(slice(None),) * axis + (slice(1, None, step),)]
    return memory.permute([order.index(axis) for axis in range(values.dim())]).copy_(values)


def assert_close(ours, theirs, slack=1):
    """Within rounding of the largest value, since sums may cancel."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    tolerance = TOLERANCE.get(theirs.dtype, 0) * slack
    scale = theirs.double().nan_to_num(0, 0, 0).abs().max().item() if theirs.numel() else 0
    torch.testing.assert_close(
        ours, theirs, rtol=tolerance, atol=tolerance * max(scale, 0.1), equal_nan=True
    )


def assert_same_results(ours, theirs, slack=1):
    pairs = zip(ours, theirs, strict=True) if isinstance(theirs, tuple) else [(ours, theirs)]
    for own, other in pairs:
        assert_close(own, other, slack)
        assert own.stride() == other.stride()
        assert own.requires_grad == other.requires_grad


def first(results):
    return results[0] if isinstance(results, tuple) else results


def ran_in_tarn(results):
    return first(results).requires_grad and "Tarn" in first(results).grad_fn.name()
