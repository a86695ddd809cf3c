"""What PyTorch expects of a whole device: storages, pinned memory, other layouts, fast paths."""

import copy
import io
import json
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch import nn

on_device = pytest.mark.usefixtures("all_on_device")
through_the_cpu = pytest.mark.filterwarnings("ignore:anygpu")


def test_tensors_pickle_and_load_from_the_older_format():
    x = torch.arange(6.0)
    whole, part = pickle.loads(pickle.dumps([x.to("ocl"), x.to("ocl")[2:]]))
    assert (whole.device.type, whole.tolist(), part.tolist()) == ("ocl", x.tolist(), [2, 3, 4, 5])
    file = io.BytesIO()
    torch.save([x, x[4:]], file, _use_new_zipfile_serialization=False)
    whole, part = torch.load(io.BytesIO(file.getvalue()), "ocl", weights_only=False)
    whole += 1
    assert (part.device.type, part.tolist()) == ("ocl", [5, 6])


def test_another_process_gets_a_copy_or_an_error():
    x = torch.arange(3.0).to("ocl")
    sent = pickle.loads(ForkingPickler.dumps(x[1:]))
    assert (sent.device.type, sent.tolist()) == ("ocl", [1, 2])
    with pytest.raises(RuntimeError, match="cannot share"):
        ForkingPickler.dumps(x.share_memory_())


def test_a_generator_pickles_and_clones():
    first = torch.Generator("ocl").manual_seed(3)
    generators = first, pickle.loads(pickle.dumps(first)), first.clone_state()
    drawn = {tuple(torch.rand(3, device=one.device, generator=one).tolist()) for one in generators}
    assert ({str(one.device) for one in generators}, len(drawn)) == ({"ocl:0"}, 1)
    assert type(torch.Generator()) is type(torch.default_generator) is torch.Generator


def test_the_default_generator_is_the_one_that_ops_draw_from():
    default = torch.ocl.default_generators[0].manual_seed(4)
    first, second = torch.rand(3, device="ocl", generator=default), torch.rand(3, device="ocl")
    torch.manual_seed(4)
    assert torch.equal(first, torch.rand(3, device="ocl"))
    assert torch.equal(second, torch.rand(3, device="ocl"))


def test_safetensors_load_onto_the_device(tmp_path):
    safetensors = pytest.importorskip("safetensors.torch")
    safetensors.save_file({"w": torch.arange(3.0).to("ocl")}, tmp_path / "weights")
    weight = safetensors.load_file(tmp_path / "weights", device="ocl")["w"]
    assert (weight.device.type, weight.tolist()) == ("ocl", [0, 1, 2])


def test_a_storage_is_freed_and_given_back():
    x = torch.arange(2.0**16).to("ocl")
    view, storage, before = x[1:3], x.untyped_storage(), torch.ocl.memory_allocated()
    storage.resize_(2**19)
    assert (view.tolist(), storage[7]) == ([1, 2], 0x3F)
    storage.resize_(0)
    assert storage.nbytes() == 0
    assert torch.ocl.memory_allocated() < before - x.nbytes // 2
    for use in (lambda: x + 1, x.cpu, x.zero_, view.tolist):
        with pytest.raises(RuntimeError, match="storage"):
            use()
    storage.resize_(x.nbytes)
    x.fill_(7)
    assert view.tolist() == [7, 7]


def test_storages_move_by_the_devices_name_and_do_not_overlap():
    storage = torch.ones(2**12).untyped_storage().ocl()
    assert storage.is_ocl
    assert not storage.cpu().is_ocl
    assert torch.ones(1).to("ocl").data_ptr() >= storage.data_ptr() + storage.nbytes()


def test_dlpack_shares_within_pytorch_and_copies_for_others():
    x = torch.arange(6.0).to("ocl")
    torch.from_dlpack(x[2:4]).neg_()
    torch.from_dlpack(torch.to_dlpack(x[::5])).add_(1)
    torch.from_dlpack(x, copy=True).zero_()
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 1, -2, -3, 4, 6]
    assert torch.from_dlpack(x[:0]).sum() == 0
    assert torch.from_dlpack(np.ones(2), device="ocl").add(1).tolist() == [2, 2]


@on_device
def test_profilers_charge_kernels_to_the_lines_that_recorded_them(tmp_path):
    def step():
        with torch.profiler.record_function("product"):
            y = x @ x
        with torch.profiler.record_function("view"):
            y = y.T
        return y.cpu()

    x = torch.ones(64, 64).to("ocl")
    with torch.profiler.profile(with_stack=True) as profile:
        step()
    with torch.autograd.profiler.profile(use_device="ocl") as older:
        step()
    for found in (profile, older):
        rows = {row.key: row for row in found.key_averages()}
        assert rows["product"].device_time_total == rows["aten::mm"].self_device_time_total > 0
        assert rows["view"].device_time_total == 0
        assert "Self OCL time total" in found.key_averages().table(sort_by="device_time_total")
    profile.export_chrome_trace(str(tmp_path / "trace.json"))
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    kernel = [event for event in events if event.get("cat") == "kernel"][-1]
    read = next(event for event in events if event["name"] == "aten::_to_copy")
    assert kernel["args"]["op"] == "mm"
    assert read["ts"] < kernel["ts"] < kernel["ts"] + kernel["dur"] < read["ts"] + read["dur"]


def test_factories_give_pinned_memory():
    x = torch.ones(3, pin_memory=True)
    staged = torch.empty(3, pin_memory=True).copy_(x.to("ocl", non_blocking=True) * 2)
    assert staged.tolist() == [2, 2, 2]
    plain = torch.ones(3)
    assert [y.is_pinned() for y in (staged[1:], plain.pin_memory(), plain)] == [True, True, False]


def test_subclasses_of_parameter_and_lazy_modules_move():
    class Packed(nn.Parameter):
        pass

    weight = Packed(torch.ones(2))
    weight.data = weight.data.to("ocl")
    assert (type(weight), weight.device.type, weight.tolist()) == (Packed, "ocl", [1, 1])
    lazy, x = nn.LazyLinear(2).to("ocl").double(), torch.ones(1, 3, device="ocl").double()
    torch.testing.assert_close(lazy(x)[0], lazy.weight.sum(1) + lazy.bias)


@on_device
@pytest.mark.parametrize("norm_first", [False, True])
@pytest.mark.filterwarnings("ignore:.*nested.tensor")
def test_the_fast_paths_of_the_transformer(norm_first):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=norm_first)
    encoder = nn.TransformerEncoder(layer, 2).eval()
    x, padding = torch.randn(3, 5, 8), torch.arange(5) >= torch.tensor([[4], [2], [3]])

    @torch.no_grad()
    def run(device):
        net, y, mask = copy.deepcopy(encoder).to(device), x.to(device), padding.to(device)
        attend, causal = net.layers[0].self_attn, torch.ones(5, 5).triu(1).bool().to(device)
        return net(y, src_key_padding_mask=mask), attend(y, y, y, mask, attn_mask=causal)

    torch.testing.assert_close(run("ocl"), run("cpu"), check_device=False)


@on_device
@pytest.mark.parametrize("training", [True, False])
def test_results_keep_channels_last(training):
    def run(device):
        torch.manual_seed(0)
        net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.MaxPool2d(2), nn.Upsample(4))
        net.to(device, memory_format=torch.channels_last).train(training)
        results = [torch.randn(2, 8, 8, 3).to(device).permute(0, 3, 1, 2).requires_grad_()]
        for layer in net:
            results.append(layer(results[-1]))
        return *results, *torch.autograd.grad(results[-1].sin().sum(), (results[0], net[0].weight))

    close = {"rtol": 1e-4, "atol": 1e-4, "check_device": False, "check_stride": True}
    torch.testing.assert_close(run("ocl"), run("cpu"), **close)


def test_a_sparse_buffer_moves_with_its_module():
    net = nn.Linear(4, 3)
    net.register_buffer("heads", torch.eye(3).to_sparse())
    heads = net.to("ocl").heads
    assert (heads.device.type, heads.indices().tolist()) == ("ocl", [[0, 1, 2]] * 2)
    assert torch.equal(net.cpu().heads.to_dense(), torch.eye(3))


@through_the_cpu
@pytest.mark.filterwarnings("ignore:.*(Sparse|nested tensors)")
def test_other_ops_on_sparse_and_nested_tensors_go_through_the_cpu():
    def run(device):
        matrix = torch.eye(5).to(device).to_sparse()
        nested = torch.nested.nested_tensor([torch.ones(1, 2), torch.ones(3, 2)]).to(device)
        doubled = (nested + nested).mul_(3).to_padded_tensor(-1)
        return (matrix @ matrix).to_dense(), matrix.sin_().to_dense(), doubled

    found = run("ocl")
    assert {x.device.type for x in found} == {"ocl"}
    torch.testing.assert_close(found, run("cpu"), check_device=False)


def test_data_parallel_leaves_a_model_where_it_is():
    x = torch.ones(1, 2)
    assert nn.DataParallel(nn.Linear(2, 2))(x).device.type == "cpu"
    assert nn.DataParallel(nn.Linear(2, 2).to("ocl"))(x).device.type == "ocl"
