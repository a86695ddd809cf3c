"""test_torch_cuda_alias.py runs these under `anygpu run --cuda-as-ocl`."""

import copy
import importlib.util

import pytest
import torch
from torch import cuda, nn

pytestmark = pytest.mark.usefixtures("all_on_device")


def test_streams_and_events_are_of_cudas_classes():
    class Mine(cuda.Stream):
        pass

    streams = Mine(), cuda.Stream(priority=-1), cuda.current_stream(), cuda.ExternalStream(0)
    assert all(isinstance(one, cuda.streams.Stream) for one in streams)
    assert isinstance(streams[0], Mine)
    with cuda.stream(streams[0]):
        x = torch.ones(2).to("cuda") + 1
    assert isinstance(streams[0].record_event(), cuda.Event)
    assert not isinstance(x, cuda.Stream | cuda.Event)
    assert x.tolist() == [2, 2]


def test_nvidias_tools_let_a_program_go_on():
    cuda.set_sync_debug_mode("warn")
    cuda.memory._record_memory_history(max_entries=10)
    cuda.check_error(cuda.cudart().cudaProfilerStart())
    torch.backends.cuda.cufft_plan_cache.clear()
    with cuda.profiler.profile(), cuda.nvtx.range("step"), cuda.use_mem_pool(cuda.MemPool()):
        assert (torch.ones(2).to("cuda") + 1).tolist() == [2, 2]
    assert cuda.utilization() == 0
    assert cuda.device_memory_used() == cuda.memory_reserved()
    assert not cuda.amp.amp_definitely_not_available()


def test_the_encoder_takes_its_fast_path_and_zeroes_the_padding():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 1).eval()
    x, padding = torch.randn(3, 5, 8), torch.arange(5) >= torch.tensor([[5], [2], [3]])
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        found = encoder.cuda()(x.cuda(), src_key_padding_mask=padding.cuda()).cpu()
    assert not found[padding].any()
    torch.testing.assert_close(found, expected)


def test_compiled_code_sees_cuda_without_a_break():
    def step(x):
        assert x.is_cuda
        assert x.device.type == "cuda"
        device = "cuda" if cuda.is_available() else "cpu"
        with torch.autocast(x.device.type, enabled=False):
            return x.type(torch.float32) + torch.ones(2, device=device) + torch.ones(2).cuda()

    assert torch.compile(step, fullgraph=True)(torch.ones(2).cuda()).tolist() == [3, 3]


def test_a_graph_of_a_training_step_runs_only_when_replayed():
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2))
    ours, batches = copy.deepcopy(model).cuda(), torch.randn(2, 4, 3)

    def step(net, x):
        loss = net(x).sin().mean()
        loss.backward()
        torch.optim.SGD(net.parameters(), 0.1).step()
        return loss

    graph, static = cuda.CUDAGraph(), torch.ones(4, 3, device="cuda")
    with cuda.graph(graph):
        assert cuda.is_current_stream_capturing()
        loss = step(ours, static)
        noise = torch.rand(2, device="cuda")
        with pytest.raises(RuntimeError, match="cannot be read"):
            loss.item()
    draws = []
    for batch in batches:
        static.copy_(batch)
        graph.replay()
        model.zero_grad()
        torch.testing.assert_close(loss.cpu(), step(model, batch))
        draws.append(noise.tolist())
    torch.testing.assert_close(ours.state_dict(), model.state_dict(), check_device=False)
    assert draws[0] != draws[1]


def test_the_old_constructor_follows_the_default_type():
    torch.set_default_tensor_type("torch.cuda.FloatTensor")
    try:
        x = torch.Tensor([1, 2]) + torch.ones(2)
        assert x.is_cuda
        assert not torch.FloatTensor([1]).is_cuda
    finally:
        torch.set_default_tensor_type(torch.FloatTensor)
    assert not torch.Tensor([1]).is_cuda
    assert x.tolist() == [2, 3]


def test_a_library_finds_no_triton_and_takes_its_plain_path():
    assert importlib.util.find_spec("triton") is None
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("triton.language")
    assert (torch.ones(2).to("cuda") + 1).tolist() == [2, 2]


def test_the_text_of_the_device_is_cudas_and_names_it_again():
    x = torch.ones(2).to("cuda") + 1
    assert (str(x.device), f"{torch.device('cuda')}", str(x.cpu().device)) == (
        "cuda:0",
        "cuda",
        "cpu",
    )
    assert torch.device(str(x.device)) == x.device
    assert repr(x) == "tensor([2., 2.], device='ocl:0')"
