"""Min pooling, generalised means, unpooling, fractional pooling and bytes."""

import copy
import itertools
import json
import math

import numpy as np
import pytest
import tarn
import tarn.torch
import torch
import torch.nn.functional as F
from differential import FLOATS, assert_close, assert_same_results, first, ran_in_tarn, strided
from tarn.torch import functional
from test_pooling import gradient, random_input, random_settings


@pytest.fixture
def load(tmp_path, device):
    def loaded(layer, **options):
        (tmp_path / "layer.json").write_text(json.dumps(layer))
        return tarn.load(tmp_path / "layer.json", device=device, **options)

    return loaded


@pytest.mark.parametrize("kind", ["max_pool", "adaptive_max_pool"])
def test_minima_are_pytorchs_maxima_of_the_negated_input(kind, device, cases, passes):
    for dice in itertools.islice(cases, 25):
        rank = dice.randint(1, 3)
        name, settings = f"{kind}{rank}d", random_settings(dice, kind, rank)
        pool = getattr(functional, name.replace("max", "min"))
        dtype = dice.choice([torch.float32, torch.float16, torch.float64])
        x = random_input(dice, rank, device, dtype, dice.random() < 0.3).requires_grad_()
        try:
            theirs = getattr(F, name)(-x, **settings)
        except (RuntimeError, ValueError) as error:
            with pytest.raises(type(error)):
                pool(x, **settings)
            continue
        ours = pool(x, **settings)
        assert_close(first(ours), -first(theirs), slack=0)
        if settings["return_indices"]:
            # In channels-last on a GPU, PyTorch gives every window of -inf the index 0.
            _, indices = getattr(F, name)(-x.cpu().contiguous().double(), **settings)
            assert torch.equal(ours[1].cpu(), indices)
        if ran_in_tarn(ours):
            dy = torch.randn_like(first(ours))
            plain = (x if x.dim() == rank + 2 else x[None]).cpu().contiguous().double()
            y = -first(getattr(F, name)(-plain, **settings))
            expected = gradient(y, x, dy.cpu().double().reshape(y.shape).contiguous())
            assert_close(gradient(ours, x, dy), expected)
    assert "backward" in passes


def test_min_pooling_modules(device, passes):
    x = torch.randn(2, 4, 7, 7, device=device)
    layer = tarn.torch.MinPool2d(3, 2, 1, return_indices=True)
    y, indices = F.max_pool2d(-x, 3, 2, 1, return_indices=True)
    assert_same_results(layer(x), (-y, indices))
    assert "stride=2" in repr(layer)
    assert_close(tarn.torch.AdaptiveMinPool1d(1)(x[0]), x[0].amin(-1, keepdim=True))
    assert len(passes) == 2
    pixels = torch.tensor([[[0, 9], [255, 3]]], dtype=torch.uint8)
    assert functional.min_pool2d(pixels, (1, 2)).flatten().tolist() == [0, 3]


def plain_gem(x, p, rank, size, eps=1e-6):
    return getattr(F, f"adaptive_avg_pool{rank}d")(x.clamp(min=eps) ** p, size) ** (1 / p)


@pytest.mark.parametrize("in_tarn", [True, False])
def test_generalised_means_follow_the_formula(in_tarn, device, cases, passes, monkeypatch):
    if not in_tarn:
        monkeypatch.setattr("tarn.torch._pooling.is_plain", lambda x: False)
    for dice in itertools.islice(cases, 12):
        rank = dice.randint(1, 3)
        size = [dice.choice([1, 1, 2, 3, 7] + [None] * (rank > 1)) for _ in range(rank)]
        shape = dice.choice([[3], [2, 5]]) + [dice.randint(1, 9) for _ in range(rank)]
        x = strided(dice, 30 * torch.randn(shape, device=device).to(dice.choice(FLOATS)))
        exponent, eps = dice.choice([1, 3, 4.5, 40, -2]), dice.choice([2**-20, 0.25])
        layer = getattr(tarn.torch, f"GeMPool{rank}d")(exponent, eps, size).to(device)
        y = layer(x.requires_grad_())
        expected = plain_gem(x.double().contiguous(), layer.p.double(), rank, size, eps)
        assert_close(y, expected.to(x.dtype))
        dy = torch.randn_like(y)
        ours = torch.autograd.grad(y, [x, layer.p], dy)
        theirs = torch.autograd.grad(expected, [x, layer.p], dy.double())
        for own, other in zip(ours, theirs, strict=True):
            assert_close(own, other, slack=10)
    assert ("backward" in passes) == in_tarn


def test_generalised_means_have_second_derivatives_and_name_bad_arguments(passes):
    x = torch.rand(1, 2, 3, 5, dtype=torch.float64).add(0.1).requires_grad_()
    p = torch.tensor([3.0], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(lambda *both: functional.gem_pool2d(*both, 0, 2), (x, p))
    for name, value in [("p", 0), ("p", torch.ones(2)), ("eps", -1), ("output_size", 0)]:
        with pytest.raises(ValueError, match=name):
            functional.gem_pool2d(x, **{name: value})


@pytest.mark.skipif(torch.__version__ < "2.10", reason="it has no custom operator there")
def test_they_compile_whole(device, passes):
    model = torch.nn.Sequential(tarn.torch.MinPool2d(2), tarn.torch.GeMPool2d(3, 1e-6, 2)).to(
        device
    )
    x = torch.rand(2, 3, 10, 10, device=device, requires_grad=True)
    y = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    expected = plain_gem(-F.max_pool2d(-x, 2), 3, 2, 2)
    assert_close(y, expected)
    assert_close(gradient(y, x, y), gradient(expected, x, y))
    assert "backward" in passes


def test_a_loaded_generalised_mean_takes_a_checkpoint(load, tmp_path):
    from safetensors.torch import save_file

    x = torch.rand(2, 3, 5, 5)
    assert_close(load({"type": "GeMPool2d"})(x), plain_gem(x, 3, 2, 1))
    save_file(tarn.torch.GeMPool2d(4.5).state_dict(), tmp_path / "p.safetensors")
    model = load({"type": "GeMPool2d"}, weights=tmp_path / "p.safetensors")
    assert_close(model(x), plain_gem(x, 4.5, 2, 1))


@pytest.fixture
def one_thread():
    """PyTorch's threads race to write an index that is repeated."""
    usual = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(usual)


def test_loaded_unpooling_matches_pytorch(load, cases, one_thread):
    for dice in itertools.islice(cases, 12):
        rank, kernel = dice.randint(1, 3), dice.randint(2, 4)
        windows = {
            "kernel_size": kernel,
            "stride": dice.randint(1, 3),
            "padding": dice.randint(0, 1),
        }
        x = torch.randn(dice.choice([[3], [2, 3]]) + [dice.randint(4, 9) for _ in range(rank)])
        _, indices = getattr(F, f"max_pool{rank}d")(x, **windows, return_indices=True)
        values, size = torch.randn(indices.shape), list(x.shape[-rank:])
        theirs = getattr(functional, f"max_unpool{rank}d")(
            values, indices, **windows, output_size=size
        )
        model = load({"type": f"MaxUnpool{rank}d", **windows})
        assert torch.equal(
            model(strided(dice, values), indices=strided(dice, indices), like=x), theirs
        )


def test_loaded_fractional_pooling_has_pytorchs_windows(load, cases):
    for dice in itertools.islice(cases, 12):
        rank, dtype = dice.randint(2, 3), dice.choice([torch.float32, torch.float64])
        lengths = [dice.randint(6, 60 if rank == 2 else 12) for _ in range(rank)]
        settings = {"kernel_size": [dice.randint(1, 3) for _ in lengths], "return_indices": True}
        sizes = {
            "output_size": [dice.randint(1, n - 3) for n in lengths],
            "output_ratio": [0.55] * rank,
        }
        settings |= [dice.choice(list(sizes.items()))]
        x, samples = torch.randn(2, 6, *lengths, dtype=dtype), torch.rand(2, 6, rank, dtype=dtype)
        # Rounding decides where these put a window.
        samples[0, :3] = torch.tensor([0, 0.5, 1 - 2**-24])[:, None]
        pool = getattr(F, f"fractional_max_pool{rank}d")
        theirs = pool(x, **settings, _random_samples=samples)
        ours = load({"type": f"FractionalMaxPool{rank}d", **settings})(strided(dice, x), samples)
        assert torch.equal(ours[0], theirs[0])
        assert torch.equal(ours[1], theirs[1])


@pytest.mark.parametrize("shape", [(2, 16, 50, 47), (32, 50, 47), (2, 9, 13, 17, 19)])
@pytest.mark.parametrize("sizes", [{"output_ratio": 0.7}, {"output_size": 9}])
def test_patched_fractional_pooling_draws_pytorchs_windows(shape, sizes, passes):
    rank = 3 if len(shape) == 5 else 2
    theirs = getattr(torch.nn, f"FractionalMaxPool{rank}d")(3, **sizes)
    ours = copy.deepcopy(theirs)
    assert tarn.torch.patch(ours) == [""]
    x = torch.randn(shape)
    x[torch.rand(shape) < 0.01] = math.nan
    for wants_gradient in [False, True]:
        results = []
        for layer in [ours, theirs]:
            torch.manual_seed(1)
            results.append(layer(x.requires_grad_(wants_gradient)))
        assert_same_results(*results, slack=0)
    # Nine windows leave most of a 2-D plane unread, and PyTorch keeps those calls.
    assert passes == ["forward"] * (rank == 3 or "output_ratio" in sizes)
    if hasattr(torch.jit, "script"):
        assert torch.jit.script(ours)(x).shape == results[0].shape


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_bytes_are_pooled_as_bytes_only_on_request(dtype, load):
    layer = {"type": "AdaptiveAvgPool2d", "output_size": [None, 4]}
    x = np.random.default_rng(0).integers(0, 256, (2, 3, 5, 8)).astype(dtype)
    means = x.reshape(2, 3, 5, 4, 2).mean(-1)
    np.testing.assert_array_equal(load(layer)(x), means.astype(np.float32), strict=True)
    model = load(layer, dtype=dtype)
    for given in [x, x.astype(np.int64), x.astype(np.float32)]:
        np.testing.assert_array_equal(model(given), means.round().astype(dtype), strict=True)
    for wrong in [256, -129, 0.5, math.nan]:
        with pytest.raises(ValueError, match=f"{wrong}.*whole numbers"):
            model(np.full((1, 1, 2, 4), wrong))
