import os
import random

import pytest


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        if os.environ.get("TARN_TEST_DEVICE") == "cuda":
            pytest.fail("there is no GPU")
        pytest.skip("there is no GPU")
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(0)
    return request.param


@pytest.fixture
def passes(monkeypatch):
    """Gives Tarn even the calls that it would run more slowly, and lists its passes."""
    from networks import take_every_call
    from tarn.torch import _plan

    take_every_call(monkeypatch.setattr)
    seen = []

    def listed(name):
        method = getattr(_plan.Plan, name)
        return lambda *arguments: seen.append(name) or method(*arguments)

    for name in ("forward", "backward"):
        monkeypatch.setattr(_plan.Plan, name, listed(name))
    return seen


@pytest.fixture(params=range(4))
def cases(request):
    """A generator of numbers for each case. pytest shows its seed among a failure's output."""
    import torch

    def each_case():
        for seed in range(request.param, int(os.environ.get("TARN_TEST_CASES", "200")), 4):
            print("seed", seed)
            torch.manual_seed(seed)
            yield random.Random(seed)

    return each_case()
