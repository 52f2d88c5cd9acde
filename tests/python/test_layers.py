import copy
import math

import pytest
import tarn.torch
import torch
from differential import FLOATS, assert_close, assert_same_results, ran_in_tarn, strided
from torch import nn


def gradients(y, x, layer, dy):
    return torch.autograd.grad(y, [t for t in [x, *layer.parameters()] if t.requires_grad], dy)


def compare(dice, theirs, x, autocast, slack):
    """Two steps of both layers. It returns whether PyTorch took the input."""
    ours = copy.deepcopy(theirs)
    assert tarn.torch.patch(ours) == [""]
    for parameter, twin in zip(ours.parameters(), theirs.parameters(), strict=True):
        twin.requires_grad = parameter.requires_grad = dice.random() < 0.8
    x.requires_grad_(dice.random() < 0.8)
    print(theirs, theirs.training, x.shape, x.stride(), x.dtype, autocast)
    for _ in range(2):
        with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
            try:
                expected = theirs(x)
            except (RuntimeError, ValueError) as error:
                with pytest.raises(type(error)):
                    ours(x)
                return False
            y = ours(x)
        assert_same_results(y, expected, slack)
        coarse = slack * (1000 if y.dtype.itemsize == 2 else 1)
        for own, other in zip(ours.buffers(), theirs.buffers(), strict=True):
            assert_close(own, other, slack)
        if ran_in_tarn(y):
            dy = strided(dice, torch.randn_like(y))
            # PyTorch's own gradients are wrong for some strides of axes of length 1.
            reference = copy.deepcopy(theirs)
            with torch.autocast(x.device.type, torch.bfloat16, enabled=autocast):
                of_reference = reference(x.clone(memory_format=torch.contiguous_format))
            plain_dy = dy.clone(memory_format=torch.contiguous_format)
            wanted = gradients(of_reference, x, reference, plain_dy)
            for own, other in zip(gradients(y, x, ours, dy), wanted, strict=True):
                assert_close(own, other, coarse if own.dtype.itemsize > 2 else 2 * slack)
    return True


def test_random_batch_norms_match_pytorch(device, cases, passes):
    compared = 0
    for dice in cases:
        rank, channels = dice.randint(0, 3), dice.choice([1, 3, 8, 20, 64])
        layer = getattr(nn, f"BatchNorm{max(rank, 1)}d")(
            channels,
            eps=dice.choice([1e-5, 1e-3]),
            momentum=dice.choice([0.1, 0.1, 0.5, None]),
            affine=dice.random() < 0.8,
            track_running_stats=dice.random() < 0.8,
        )
        for values in layer.state_dict().values():
            values.copy_(torch.rand(values.shape) + 0.5)
        layer.train(dice.random() < 0.7)
        layer.track_running_stats &= dice.random() < 0.9
        dtype = dice.choice(FLOATS)
        layer.to(device, dice.choice([dtype, torch.float32]))
        batch = dice.choice([0, 1, 8, 8, 33] if rank == 0 else [0, 4, 5, 9])
        x = torch.randn(batch, channels, *[dice.randint(1, 9) for _ in range(rank)]) * 2 + 3
        if x.numel() and dice.random() < 0.15:
            x.view(-1)[dice.randrange(x.numel())] = math.nan
        x = strided(dice, x.to(device, dtype))
        compared += compare(dice, layer, x, dice.random() < 0.2, slack=3)
    assert passes.count("backward") > compared / 4


def test_random_depthwise_convolutions_match_pytorch(device, cases, passes):
    compared = 0
    for dice in cases:
        rank, channels = dice.choice([1, 2, 2]), dice.choice([2, 3, 8, 20, 64])
        stride = dice.choice([1, 1, 2, 3])
        layer = getattr(nn, f"Conv{rank}d")(
            channels,
            channels,
            [dice.choice([1, 2, 3, 3, 5, 7]) for _ in range(rank)],
            stride,
            padding=dice.choice([0, 1, 2, 4, "valid", "same" if stride == 1 else 1]),
            dilation=dice.choice([1, 1, 2]),
            groups=channels,
            bias=dice.random() < 0.5,
            padding_mode=dice.choice(["zeros"] * 9 + ["replicate"]),
        )
        autocast = dice.random() < 0.3
        dtype = torch.float32 if autocast else dice.choice(FLOATS)
        layer.to(device, dtype)
        if rank == 2 and dice.random() < 0.5:
            layer.to(memory_format=torch.channels_last)
        leading = dice.choice([[], [0], [1], [2], [2], [5], [5]])
        x = torch.randn(*leading, channels, *[dice.randint(3, 20) for _ in range(rank)])
        compared += compare(dice, layer, strided(dice, x.to(device, dtype)), autocast, slack=3)
    assert passes.count("backward") > compared / 4


def test_batch_norm_keeps_a_small_variance_beside_a_large_mean(device, passes):
    layer = tarn.torch.BatchNorm1d(1).to(device)
    y = layer(torch.tensor([[9999.0], [10001.0]], device=device))
    torch.testing.assert_close(y.flatten().cpu(), torch.tensor([-1.0, 1.0]))
    assert layer.running_var.item() == pytest.approx(1.1)
    assert passes


def test_wrong_inputs_raise_pytorchs_errors(device, passes):
    norm = tarn.torch.BatchNorm2d(4).to(device)
    with pytest.raises(ValueError, match="expected 4D input"):
        norm(torch.ones(2, 4, 3, device=device))
    with pytest.raises(ValueError, match="more than 1 value per channel"):
        norm(torch.ones(1, 4, 1, 1, device=device))
    with pytest.raises(RuntimeError, match="should contain 5 elements"):
        norm(torch.ones(2, 5, 3, 3, device=device))
    with pytest.raises(RuntimeError, match="to have 4 channels"):
        tarn.torch.Conv2d(4, 4, 3, groups=4).to(device)(torch.ones(2, 5, 3, 3, device=device))
    assert not passes
