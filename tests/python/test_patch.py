import copy
import io
import pickle

import pytest
import tarn.torch
import timm
import torch
from differential import ran_in_tarn
from networks import assert_near, loss_and_gradients, pictures, small_network, twins
from tarn.torch._plans import plans
from torch import nn


class NamedNorm(nn.BatchNorm2d):
    def __init__(self):
        super().__init__(3)

    def extra_repr(self):
        return "named"


class DoubledPool(nn.MaxPool2d):
    def forward(self, x):
        return 2 * super().forward(x)


class DoubledConv(nn.Conv2d):
    def _conv_forward(self, x, weight, bias):
        return super()._conv_forward(x, 2 * weight, bias)


def test_it_changes_nothing_but_how_layers_run(passes):
    model = small_network()
    text, state, layers = repr(model), model.state_dict(keep_vars=True), list(model)
    calls = []
    model[1].register_forward_pre_hook(lambda *_: calls.append("before"))
    model[3].register_forward_hook(lambda *_: calls.append("after"))
    model[6].register_full_backward_hook(lambda *_: calls.append("back"))

    assert tarn.torch.patch(model) == ["1", "3", "4", "6", "7"]
    assert tarn.torch.patch(model) == []
    assert (repr(model), list(model)) == (text, layers)
    assert [(k, id(v)) for k, v in model.state_dict(keep_vars=True).items()] == [
        (k, id(v)) for k, v in state.items()
    ]
    model(pictures("cpu")).sum().backward()
    assert calls == ["before", "after", "back"]
    assert passes.count("backward") == 5


def test_layers_that_run_in_their_own_way_are_left_alone():
    wrapped = nn.AvgPool2d(2)
    wrapped.forward = lambda x: x
    labelled = nn.AvgPool2d(2)
    labelled.dilation = 2
    model = nn.ModuleList(
        [
            labelled,
            DoubledPool(2),
            DoubledConv(4, 4, 3, groups=4),
            wrapped,
            nn.Conv2d(4, 8, 3, groups=4),
            nn.utils.parametrizations.weight_norm(nn.Conv2d(4, 4, 3, groups=4)),
            nn.LazyBatchNorm2d(),
            nn.SyncBatchNorm(4),
            nn.InstanceNorm2d(4),
        ]
    )
    assert tarn.torch.patch(model) == []


def through_a_file(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, through_a_file, lambda model: pickle.loads(pickle.dumps(model))]
)
def test_copies_stay_patched(duplicate, passes):
    same = timm.layers.Conv2dSame(3, 3, 3, stride=2, groups=3)
    layers = [NamedNorm(), timm.layers.BatchNormAct2d(3), same, small_network()]
    model, plain = twins("cpu", lambda: nn.Sequential(*layers))
    other, x = duplicate(model), pictures("cpu")
    assert [type(layer) for layer in other.modules()] == [type(layer) for layer in model.modules()]
    assert repr(other) == repr(plain)
    assert_near(other(x), plain(x))
    assert passes.count("forward") == 8
    assert model[0].num_batches_tracked == 0
    assert len(tarn.torch.unpatch(other)) == 8
    assert [type(layer) for layer in other.modules()] == [type(layer) for layer in plain.modules()]


def test_timms_layers_take_their_input_by_its_name(passes):
    layers = [timm.layers.BatchNormAct2d(3), timm.layers.Conv2dSame(3, 3, 3, stride=2, groups=3)]
    x = pictures("cpu")
    for ours, theirs in zip(*twins("cpu", lambda: nn.Sequential(*layers)), strict=True):
        assert_near(ours(x=x), theirs(x=x))
    assert len(passes) == 2


@pytest.mark.parametrize("name", ["tf_efficientnet_lite0", "resnet10t"])
def test_timm_networks(name, device, passes):
    patched, plain = twins(device, lambda: timm.create_model(name, num_classes=4))
    x = pictures(device, 4, 67)
    assert_near(patched(x), plain(x))
    assert_near(patched.state_dict(), plain.state_dict())
    assert len(passes) == len(tarn.torch.patch(plain))
    if hasattr(torch.jit, "script") and device == "cpu":
        assert_near(torch.jit.script(patched.eval())(x), plain.eval()(x))


@pytest.mark.parametrize("autocast", [False, True])
def test_it_trains_to_the_same_losses(autocast, device, passes):
    x, labels = pictures(device, 32), torch.randint(4, [32], device=device)
    plain = small_network().to(device, memory_format=torch.channels_last)
    curves = []
    for model in [copy.deepcopy(plain), plain]:
        optimizer = torch.optim.SGD(model.parameters(), 0.05, 0.9)
        if model is not plain:
            tarn.torch.patch(model)
        losses = []
        for _ in range(40):
            optimizer.zero_grad()
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                losses.append(nn.functional.cross_entropy(model(x), labels))
            losses[-1].backward()
            optimizer.step()
        curves.append(torch.stack(losses).detach())
    assert curves[0][-1] < 0.9 * curves[0][0]
    torch.testing.assert_close(*curves, rtol=0, atol=0.05 if autocast else 0.002)
    assert passes.count("backward") == 200


def test_small_calls_go_to_pytorch_and_large_ones_to_tarn(device):
    layer = tarn.torch.MaxPool2d(2)
    small, large = (torch.ones(n, 64, 64, 64, device=device, requires_grad=True) for n in (0, 128))
    assert not ran_in_tarn(layer(small))
    assert ran_in_tarn(layer(large))


def test_shapes_that_never_repeat_stop_being_planned(passes, monkeypatch):
    monkeypatch.setattr(plans, "_credit", 2 * plans.CALLS_PER_PLAN)
    layer = tarn.torch.BatchNorm1d(7)

    def is_taken(batch):
        return ran_in_tarn(layer(torch.randn(batch, 7)))

    assert [is_taken(batch) for batch in [2, 3, 4, 5]] == [True, True, False, False]
    assert all(is_taken(2) for _ in range(plans.CALLS_PER_PLAN))
    assert [is_taken(batch) for batch in [4, 6, 7]] == [False, True, False]


def test_a_layer_that_is_used_twice(device, passes):
    def make():
        layer = nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), nn.Tanh(), nn.BatchNorm2d(3))
        return nn.Sequential(layer, layer)

    x = pictures(device)
    assert_near(*(loss_and_gradients(model, x) for model in twins(device, make)))
