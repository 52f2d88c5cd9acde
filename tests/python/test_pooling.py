import inspect
import itertools
import math

import pytest
import tarn.torch
import torch
import torch.nn.functional as F
from differential import FLOATS, assert_close, assert_same_results, first, ran_in_tarn, strided
from tarn.torch import functional

KINDS = ["max_pool", "avg_pool", "lp_pool", "adaptive_max_pool", "adaptive_avg_pool"]


def random_input(dice, rank, device, dtype, with_nan):
    leading = dice.choice([[3], [1, 1], [2, 3], [2, 8], [1, 16], [3, 20], [0, 4]])
    shape = leading + [dice.randint(1, [70, 20, 9][rank - 1]) for _ in range(rank)]
    # Few different values make ties.
    x = torch.randn(shape) if dice.random() < 0.5 else torch.randint(-2, 3, shape).float()
    if with_nan:
        x[torch.rand(shape) < 0.2] = dice.choice([math.nan, math.nan, math.inf])
    return strided(dice, x.to(device, dtype))


def random_settings(dice, kind, rank):
    def each(values):
        chosen = [dice.choice(values) for _ in range(rank)]
        return dice.choice([chosen, tuple(chosen), chosen[0]])

    settings = {"return_indices": dice.random() < 0.5} if "max" in kind else {}
    if "adaptive" in kind:
        size = each([1, 1, 2, 3, 7, 11])
        if rank > 1 and not isinstance(size, int) and dice.random() < 0.3:
            size = (None, *size[1:])
        return settings | {"output_size": size}
    settings |= {"kernel_size": each([1, 2, 2, 3, 3, 5]), "ceil_mode": dice.random() < 0.5}
    settings["stride"] = dice.choice([None, each([1, 2, 3])])
    if kind == "lp_pool":
        kernel = settings["kernel_size"]
        settings["kernel_size"] = kernel[0] if rank == 1 and not isinstance(kernel, int) else kernel
        return settings | {"norm_type": dice.choice([2, 4, 1.5])}
    settings["padding"] = each([0, 0, 1, 1, 2])
    if kind == "max_pool":
        return settings | {"dilation": each([1, 1, 2, 3])}
    if rank > 1:
        settings["divisor_override"] = dice.choice([None, None, 3, -2])
    return settings | {"count_include_pad": dice.random() < 0.5}


def gradient(y, x, dy):
    return torch.autograd.grad(first(y), x, dy)[0]


@pytest.mark.parametrize("kind", KINDS)
def test_random_calls_match_pytorch(kind, device, cases, passes):
    compared = 0
    for dice in cases:
        rank = dice.randint(1, 3)
        name, settings = f"{kind}{rank}d", random_settings(dice, kind, rank)
        # Powers of 16-bit values are too coarse to compare.
        dtype = dice.choice([torch.float32, torch.float64] if kind == "lp_pool" else FLOATS)
        if (kind, device, dtype) == ("adaptive_max_pool", "cpu", torch.bfloat16):
            dtype = torch.float16  # PyTorch rounds these indices to bf16.
        x = random_input(dice, rank, device, dtype, dice.random() < 0.3)
        x.requires_grad_(dice.random() < 0.8)
        print(name, settings, x.shape, x.stride(), dtype)
        try:
            theirs = getattr(F, name)(x, **settings)
        except (RuntimeError, ValueError) as error:
            with pytest.raises(type(error)):
                getattr(functional, name)(x, **settings)
            continue
        ours = getattr(functional, name)(x, **settings)
        assert_same_results(ours, theirs, slack=50 if kind == "lp_pool" else 1)
        compared += 1
        if x.requires_grad and (kind == "lp_pool" or ran_in_tarn(ours)):
            dy = strided(dice, torch.randn_like(first(theirs)))
            # Some of PyTorch's own gradients are wrong in channels-last, or without a batch axis.
            plain = (x if x.dim() == rank + 2 else x[None]).cpu().contiguous().double()
            y = first(getattr(F, name)(plain, **settings))
            expected = gradient(y, x, dy.cpu().double().reshape(y.shape).contiguous())
            assert_close(gradient(ours, x, dy), expected, 500 if kind == "lp_pool" else 1)
    assert passes.count("forward") > compared / 4
    assert passes.count("backward") > compared / 8


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("window", [(2, 2, 0), (3, 1, 1), (3, 2, 1), (13, 1, 6), (40, 40, 0)])
def test_the_last_nan_wins(window, layout, dtype, device, passes):
    x = torch.randn(4, 16, 40, 40, device=device).to(dtype, memory_format=layout)
    x[torch.rand(x.shape, device=device) < 0.3] = math.nan
    x.requires_grad_()
    theirs = F.max_pool2d(x, *window, return_indices=True)
    assert_same_results(functional.max_pool2d(x, *window, return_indices=True), theirs)
    dy = torch.ones_like(theirs[0])
    assert torch.equal(gradient(functional.max_pool2d(x, *window), x, dy), gradient(theirs, x, dy))
    assert device == "cpu" or "backward" in passes


def by_loops(x, is_max, kernel, stride, dilation, sides, ceil_mode, count_include_pad):
    """docs/pooling.md, for two axes."""
    axes = []
    for n, (before, after) in zip(x.shape[-2:], sides, strict=True):
        room = n + before + after - dilation * (kernel - 1) - 1
        count = room // stride + 1
        count += ceil_mode and room % stride > 0 and count * stride - before < n
        starts = [i * stride - before for i in range(count)]
        axes.append(
            [
                [s + t * dilation for t in range(kernel) if s + t * dilation < n + after]
                for s in starts
            ]
        )
    y = x.new_zeros(*x.shape[:-2], len(axes[0]), len(axes[1]))
    indices = torch.full(y.shape, -1, device=x.device)
    for (i, rows), (j, columns) in itertools.product(*map(enumerate, axes)):
        height, width = x.shape[-2:]
        places = [
            r * width + c for r in rows for c in columns if 0 <= r < height and 0 <= c < width
        ]
        places = torch.tensor(places, dtype=torch.long, device=x.device)
        cells = x.flatten(-2)[..., places]
        if not is_max:
            divisor = len(rows) * len(columns) if count_include_pad else len(places)
            y[..., i, j] = cells.sum(-1) / max(divisor, 1)
        elif len(places):
            y[..., i, j], winners = cells.max(-1)
            indices[..., i, j] = places[winners]
        else:
            y[..., i, j] = -math.inf
    return (y, indices) if is_max else y


@pytest.mark.parametrize("in_tarn", [True, False])
def test_padding_per_side_and_dilated_averages(in_tarn, device, cases, passes, monkeypatch):
    if not in_tarn:
        monkeypatch.setattr("tarn.torch._pooling.is_plain", lambda x: False)
    for dice in itertools.islice(cases, 10):
        x = strided(dice, torch.randn(2, 3, dice.randint(5, 8), dice.randint(5, 8), device=device))
        x[0, 0] = -math.inf
        x.requires_grad_()
        is_max, ceil_mode, counts = (dice.random() < 0.5 for _ in range(3))
        kernel, stride, dilation = dice.randint(1, 3), dice.randint(1, 3), dice.randint(1, 2)
        sides = [(dice.randint(0, 3), dice.randint(0, 2)) for _ in range(2)]
        if is_max:
            ours = functional.max_pool2d(x, kernel, stride, sides, dilation, ceil_mode, True)
        else:
            ours = functional.avg_pool2d(
                x, kernel, stride, sides, ceil_mode, counts, dilation=dilation
            )
        expected = by_loops(x, is_max, kernel, stride, dilation, sides, ceil_mode, counts)
        torch.testing.assert_close(ours, expected)
        dy = torch.randn_like(first(ours))
        torch.testing.assert_close(gradient(ours, x, dy), gradient(expected, x, dy))
    assert bool(passes) == in_tarn


def test_same_padding_has_the_odd_cell_after():
    x = torch.tensor([[1.0, 2, 3, 4]])
    assert functional.max_pool1d(x, 3, 2, "same").tolist() == [[3, 4]]
    layer = tarn.torch.AvgPool1d(2, 1, "same", count_include_pad=False, dilation=2)
    assert layer(x).tolist() == [[2, 2, 3, 3]]
    assert "dilation=2" in repr(layer)
    assert tarn.torch.LPPool1d(2, 2, padding=((1, 1),))(x)[0, -1] == 4


@pytest.mark.parametrize("padding", ["full", ((1, -1), 0), ((1, 1),) * 3, ((1, 1, 1), 0)])
def test_bad_padding_is_named(padding):
    with pytest.raises(ValueError, match="padding"):
        functional.max_pool2d(torch.ones(1, 4, 4), 2, padding=padding)


@pytest.mark.parametrize(("kind", "rank"), list(itertools.product(KINDS, [1, 2, 3])))
def test_modules_match_pytorch(kind, rank, device, passes):
    name = kind.title().replace("_", "").replace("Lp", "LP") + f"{rank}d"
    arguments = (2, 3) if kind == "lp_pool" else (3,)
    ours, theirs = getattr(tarn.torch, name)(*arguments), getattr(torch.nn, name)(*arguments)
    x = torch.randn(2, 4, *[7] * rank, device=device)
    assert_same_results(ours(x), theirs(x))
    assert repr(ours) == repr(theirs)
    assert passes
    assert (
        next(iter(inspect.signature(getattr(functional, f"{kind}{rank}d")).parameters)) == "input"
    )


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("adaptive_avg_pool1d", 3),
        ("adaptive_avg_pool2d", 3),
        ("adaptive_avg_pool3d", 3),
        ("adaptive_max_pool2d", 3),
        ("adaptive_max_pool3d", 3),
        ("avg_pool3d", 2),
        ("max_pool3d", 2),
    ],
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_gradients_that_pytorch_refuses_as_not_deterministic(name, size, dtype, device):
    x = torch.randn(2, 3, *[8] * int(name[-2]), device=device, dtype=dtype, requires_grad=True)
    if device == "cpu":
        x = x.float()
    dy = torch.randn_like(getattr(F, name)(x, size))
    expected = gradient(getattr(F, name)(x, size), x, dy)
    torch.use_deterministic_algorithms(True)
    try:
        once, again = (gradient(getattr(functional, name)(x, size), x, dy) for _ in range(2))
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(once, again)
    assert_close(once, expected)
