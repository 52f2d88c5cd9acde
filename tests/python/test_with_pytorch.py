"""A patched model under PyTorch's other features."""

import copy
import os
import time

import pytest
import tarn.torch
import torch
from networks import (
    assert_near,
    loss_and_gradients,
    pictures,
    small_network,
    take_every_call,
    twins,
)
from tarn.torch import _pooling, functional
from torch import nn
from torch.autograd import forward_ad
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="it was removed")


def second_derivatives(model, x):
    x = x.clone().requires_grad_()
    first = torch.autograd.grad(
        model(x).square().sum(), [x, *model.parameters()], create_graph=True
    )
    penalty = sum(each.square().sum() for each in first) / 1000
    return torch.autograd.grad(penalty, [x, *model.parameters()]), model.state_dict()


def per_sample_gradients(model, x):
    def loss(weights, sample):
        return torch.func.functional_call(model.eval(), weights, sample[None]).sum()

    return torch.vmap(torch.func.grad(loss), (None, 0))(dict(model.named_parameters()), x)


def batched_gradients(model, x):
    # PyTorch's own batch norm cannot do this in channels-last on a GPU.
    model.to(memory_format=torch.contiguous_format)
    return torch.autograd.functional.jacobian(model, x.contiguous(), vectorize=True)


def forward_mode(model, x):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(model(forward_ad.make_dual(x, x.cos()))).tangent


def checkpointed(model, x):
    return loss_and_gradients(model, x, lambda x: checkpoint(model, x, use_reentrant=False))


def saved_in_another_layout(model, x):
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.contiguous(), lambda t: t):
        return loss_and_gradients(model, x)


def backward_twice(model, x):
    loss = model(x).square().mean()
    loss.backward(retain_graph=True)
    loss.backward()
    return [each.grad for each in model.parameters()]


def in_inference_mode(model, x):
    with torch.inference_mode():
        return model.eval()(x)


def counted(model, x):
    with FlopCounterMode(display=False) as counter:
        model(x)
    return counter.get_total_flops()


def on_meta(model, x):
    return model.to("meta")(x.to("meta")).shape


def exported(model, x, strict=False):
    program = torch.export.export(model.eval(), (x,), strict=strict)
    assert "tarn" not in str(program.graph)
    return program.module()(x)


def exported_strictly(model, x):
    return exported(model, x, strict=True)


def traced(model, x):
    return torch.jit.trace(model.eval(), x)(x + 1)


def scripted(model, x):
    layers = list(model)
    y = torch.jit.script(model)(x)
    assert list(model) == layers
    return y


def through_fx(model, x):
    model[3].register_forward_hook(lambda _layer, _inputs, y: y - y.max().item())
    return torch.fx.symbolic_trace(model)(x)


def unpatched(model, x):
    tarn.torch.unpatch(model.eval())
    assert all(type(layer).__module__.startswith("torch.nn") for layer in model)
    return model(x)


def under_a_function_mode(model, x):
    class Doubling(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            return 2 * result if function is torch.conv2d else result

    with Doubling():
        return model(x)


def without_hooks_on_saved_tensors(model, x):
    with torch.autograd.graph.disable_saved_tensors_hooks("no hooks"):
        return loss_and_gradients(model, x[..., 1:])


@pytest.mark.parametrize(
    "use",
    [
        second_derivatives,
        per_sample_gradients,
        batched_gradients,
        forward_mode,
        checkpointed,
        saved_in_another_layout,
        backward_twice,
        in_inference_mode,
        counted,
        on_meta,
        exported,
        exported_strictly,
        pytest.param(traced, marks=needs_torchscript),
        pytest.param(scripted, marks=needs_torchscript),
        through_fx,
        unpatched,
        under_a_function_mode,
        without_hooks_on_saved_tensors,
    ],
)
@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_same_results(use, device, passes):
    x = pictures(device)
    assert_near(*(use(model, x) for model in twins(device)))


def test_second_derivatives_of_a_layer_that_is_used_twice(device, passes):
    def make():
        layer = nn.Sequential(nn.Conv2d(3, 3, 3, groups=3), nn.Tanh())
        return nn.Sequential(layer, layer)

    x = pictures(device)
    assert_near(*(second_derivatives(model, x) for model in twins(device, make)))


def test_an_input_that_backward_needs_must_not_change(passes):
    x = pictures("cpu").requires_grad_() * 1
    y = tarn.torch.BatchNorm2d(3)(x)
    x += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_a_default_device_changes_nothing(device, passes):
    patched, plain = twins(device)
    x = pictures(device)
    with torch.device("meta"):
        assert_near(patched(x), plain(x))
    assert len(passes) == 5


def test_other_types_go_to_pytorch(passes):
    assert functional.max_pool2d(torch.arange(4).view(1, 2, 2), 2).tolist() == [[[3]]]
    negated = torch.complex(torch.ones(1, 2, 2), torch.ones(1, 2, 2)).conj().imag
    assert functional.avg_pool2d(negated, 2).tolist() == [[[-1]]]
    assert not passes


@pytest.mark.parametrize("dynamic", [False, True])
def test_torch_compile(dynamic, device, passes):
    def make():
        return nn.Sequential(tarn.torch.AvgPool2d(2, 1, "same", dilation=2), small_network())

    patched, _ = twins(device, make)
    eager = copy.deepcopy(patched)
    torch.compiler.reset()
    # Inductor takes half a minute to build its code for the CPU.
    backend = (
        "inductor" if device == "cuda" or os.environ.get("TARN_TEST_INDUCTOR") else "aot_eager"
    )
    compiled = torch.compile(patched, fullgraph=True, dynamic=dynamic, backend=backend)
    for batch in [6, 4] if dynamic else [6]:
        x = pictures(device, batch)
        expected = loss_and_gradients(eager, x)
        passes.clear()
        assert_near(loss_and_gradients(patched, x, compiled), expected)
        assert passes.count("backward") == (3 if _pooling.COMPILES_TO_TARN else 0)


def test_the_last_nan_wins_under_torch_compile(device, passes):
    x = torch.full((1, 1, 2, 2), torch.nan, device=device, requires_grad=True)
    pool = torch.compile(tarn.torch.MaxPool2d(2), fullgraph=True, backend="aot_eager")
    pool(x).sum().backward()
    assert x.grad.flatten().tolist() == [0, 0, 0, 1]


def test_vmap_under_torch_compile(passes):
    x = torch.randn(2, 3, 4, 4)
    each = torch.vmap(lambda image: functional.max_pool2d(image, 2))
    pool = torch.compile(each, fullgraph=True, backend="aot_eager")
    assert torch.equal(pool(x), nn.MaxPool2d(2)(x))


@needs_gpu
def test_it_runs_on_the_current_stream_with_pytorchs_memory(passes):
    patched, plain = twins("cuda")
    x = pictures("cuda")
    loss_and_gradients(copy.deepcopy(patched), x)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        torch.cuda._sleep(10**8)
        x = x + 1
        ours = loss_and_gradients(patched, x)
    stream.synchronize()
    assert_near(ours, loss_and_gradients(plain, x))


@needs_gpu
@pytest.mark.parametrize("batch", [6, 7])
def test_cuda_graphs(batch, passes):
    """With a batch of 7, Tarn meets the shapes for the first time during the capture."""
    patched, plain = twins("cuda")
    x = pictures("cuda", batch)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        loss_and_gradients(copy.deepcopy(patched if batch == 6 else plain), x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        ours = loss_and_gradients(patched, x)
    for _ in range(3):
        x.normal_()
        graph.replay()
        assert_near(ours, loss_and_gradients(plain, x))
    assert_near(patched.state_dict(), plain.state_dict())


def train_as_rank(rank, device, store):
    take_every_call()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=2)
    torch.backends.cudnn.allow_tf32 = False
    torch.manual_seed(rank)
    x, states = pictures(device), []
    for model in twins(device):
        shared = nn.parallel.DistributedDataParallel(model)
        optimizer = torch.optim.SGD(shared.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            shared(x).square().mean().backward()
            optimizer.step()
        states.append(model.state_dict())
    assert_near(*states)
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(device, tmp_path):
    torch.multiprocessing.spawn(train_as_rank, (device, tmp_path / "store"), nprocs=2)


def test_forked_data_loader_workers(passes):
    images = torch.randn(4, 16, 128, 128)
    expected = functional.avg_pool2d(images, 3)

    def collate(batch):
        passes.clear()
        return functional.avg_pool2d(torch.stack(batch), 3), len(passes)

    loader = torch.utils.data.DataLoader(
        images, 2, num_workers=2, collate_fn=collate, multiprocessing_context="fork", timeout=60
    )
    parts, counts = zip(*loader, strict=True)
    assert torch.equal(torch.cat(parts), expected)
    assert counts == (1, 1)


def test_its_threads_are_pytorchs():
    x, usual = torch.randn(16, 64, 128, 128), torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        x.exp()
        threads = len(os.listdir("/proc/self/task"))
        functional.avg_pool2d(x, 3)
        assert len(os.listdir("/proc/self/task")) <= threads

        torch.set_num_threads(1)
        time.sleep(0.5)  # The other threads spin for a while.
        own, of_all = time.thread_time(), time.process_time()
        for _ in range(20):
            functional.avg_pool2d(x, 3)
        assert time.process_time() - of_all < 1.3 * (time.thread_time() - own)
    finally:
        torch.set_num_threads(usual)
