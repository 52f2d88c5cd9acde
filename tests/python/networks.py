import copy

import tarn.torch
import torch
from tarn.torch import _layers, _plans, _pooling
from torch import nn


def take_every_call(assign=setattr):
    assign(_plans.plans, "_credit", 1 << 40)
    for module in [_pooling, _pooling._compiled] if _pooling.COMPILES_TO_TARN else [_pooling]:
        assign(module, "takes_pooling", lambda *_: True)
    assign(_pooling, "takes_generalised_mean", lambda *_: True)
    for name in ["takes_batch_norm", "takes_depthwise"]:
        assign(_layers, name, lambda x, *_: x.dtype != torch.float64)


def small_network():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1, bias=False),
        nn.BatchNorm2d(8),
        nn.ReLU(inplace=True),
        nn.MaxPool2d(3, 2, 1),
        nn.Conv2d(8, 8, 3, padding=1, groups=8),
        nn.Tanh(),
        nn.AvgPool2d(2, ceil_mode=True),
        nn.AdaptiveAvgPool2d(3),
        nn.Flatten(),
        nn.Linear(72, 4),
    )


def twins(device, make=small_network):
    """A patched network, and the same one as it was."""
    plain = make().to(device, memory_format=torch.channels_last)
    patched = copy.deepcopy(plain)
    assert tarn.torch.patch(patched)
    return patched, plain


def pictures(device, batch=6, size=14):
    return torch.randn(batch, 3, size, size, device=device).to(memory_format=torch.channels_last)


def loss_and_gradients(model, x, forward=None):
    loss = (forward or model)(x).square().mean()
    return loss, torch.autograd.grad(loss, list(model.parameters()))


def assert_near(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=2e-5)
