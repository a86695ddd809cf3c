"""What needs a process of its own: importing, the command, other ranks, and failures."""

import json
import shutil
import subprocess
import sys
import time

import pytest
import torch

DATA_PARALLEL = """
import datetime, os, sys, torch, anygpu
from torch import distributed, nn

distributed.init_process_group("gloo", timeout=datetime.timedelta(seconds=200))
rank = distributed.get_rank()
torch.manual_seed(rank)
model = nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 1)).to("ocl")
model = nn.parallel.DistributedDataParallel(model)
torch.manual_seed(7)
batch = torch.randn(8, 6)[4 * rank : 4 * rank + 4].to("ocl")
for step in range(3):
    if step == 2 and rank == 1 and "kill" in sys.argv:
        os.kill(os.getpid(), 9)
    model.zero_grad()
    model(batch).square().mean().backward()
assert anygpu.stats()["kernels_launched"] and not anygpu.stats()["host_fallbacks"]
torch.save([p.grad for p in model.parameters()], f"{rank}.pt")
distributed.destroy_process_group()
"""


def assert_gradients_of_the_joined_batch(folder):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.Tanh(), torch.nn.Linear(5, 1))
    torch.manual_seed(7)
    model(torch.randn(8, 6)).square().mean().backward()
    for rank in (0, 1):
        found = torch.load(folder / f"{rank}.pt", "cpu")
        torch.testing.assert_close(found, [p.grad for p in model.parameters()])


# Rank 0 has one network namespace, and rank 1 a second one, with a virtual cable between them.
TWO_NAMESPACES = """
export MASTER_ADDR=10.9.0.1 MASTER_PORT=29500 WORLD_SIZE=2 GLOO_SOCKET_IFNAME=cable
unshare --net sleep 900 & other=$!
trap 'kill $other' EXIT
until [ "$(readlink /proc/$other/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.1; done
ip link add cable type veth peer name cable netns $other || exit 77
up='ip link set lo up && ip address add $0/24 dev cable && ip link set cable up && exec "$@"'
RANK=1 nsenter --net -t $other sh -c "$up" 10.9.0.2 "$@" &
RANK=0 sh -c "$up" 10.9.0.1 "$@" && wait $!
"""


def test_ranks_in_separate_network_namespaces(tmp_path):
    isolated = ["unshare", "--map-root-user", "--net"]
    if not shutil.which("ip") or subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("this system makes no network namespaces")
    command = [*isolated, "bash", "-c", TWO_NAMESPACES, "-", sys.executable, "-c", DATA_PARALLEL]
    status = subprocess.run(command, cwd=tmp_path, timeout=600, check=False).returncode
    if status == 77:
        pytest.skip("this system makes no virtual cables")
    assert status == 0
    assert_gradients_of_the_joined_batch(tmp_path)


def test_a_killed_rank_gives_the_other_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    ranks = []
    for rank in (0, 1):
        meeting = f'"gloo", "file://{tmp_path}/meeting", rank={rank}, world_size=2'
        command = [sys.executable, "-c", DATA_PARALLEL.replace('"gloo"', meeting), "kill"]
        ranks.append(subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True))
    ranks[1].communicate(timeout=600)
    killed = time.monotonic()
    errors = ranks[0].communicate(timeout=600)[1]
    assert [rank.returncode for rank in ranks] == [1, -9], errors
    assert "RuntimeError" in errors
    assert "Connection" in errors
    assert time.monotonic() - killed < 150, "it waited for gloo's timeout"


def test_a_program_for_the_cpu_opens_no_driver_and_may_fork(python):
    script = """
import os, sys, torch
accelerator = torch.accelerator
accelerator.empty_cache(), accelerator.synchronize(), accelerator.reset_peak_memory_stats()
assert accelerator.max_memory_allocated() == accelerator.current_device_index() == 0
x = torch.ones(2, requires_grad=True)
x.sum().backward()
if not os.fork():
    x.sum().backward()
    os._exit(int(x.grad[0]))
assert os.waitstatus_to_exitcode(os.wait()[1]) == 2
maps = open("/proc/self/maps").read()
print("libOpenCL" in maps, "anygpu._torch.registry" in sys.modules, torch.ocl.is_available())
torch.optim.Adam([x]).step()
assert not torch.ocl.is_initialized()
(x.to("ocl") * 3).sum().backward()
print(x.grad.tolist())
"""
    assert python("-c", script).stdout == "False False True\n[4.0, 4.0]\n"


def test_a_torch_that_lacks_a_hook_keeps_working(python):
    script = """
import torch, anygpu._torch
del torch.utils.backend_registration._setup_privateuseone_for_python_backend
anygpu._torch.load()
print(hasattr(torch, "ocl"), torch.ones(2).sum().item())
"""
    done = python("-c", script, TORCH_DEVICE_BACKEND_AUTOLOAD="0")
    assert done.stdout == "False 2.0\n"
    assert "lacks a hook" in done.stderr
    assert "_setup_privateuseone_for_python_backend" in done.stderr


def test_an_op_on_the_host_warns_once_and_is_counted(python):
    script = """
import torch, anygpu
for _ in range(2):
    factors, _ = torch.linalg.ldl_factor(4 * torch.eye(2, device="ocl"))
print(factors.device, factors.sum().item(), anygpu.stats()["host_fallbacks"])
"""
    done = python("-W", "always", "-c", script)
    assert done.stdout == "ocl:0 8.0 2\n"
    assert done.stderr.count("anygpu: aten::linalg_ldl_factor_ex") == 1


def test_float64_works_on_a_card_that_has_none(python):
    script = """
import torch, anygpu
y = torch.tensor([0, 1 + 2**-40, 0], dtype=torch.float64).to("ocl")
w = torch.ones(3, device="ocl")
w[y == 0] = 5
assert (w.tolist(), (y * 3 - 3)[1].item()) == ([5, 1, 5], 3 * 2**-40)
assert not anygpu.stats()["host_fallbacks"]
"""
    assert python("-c", script, ANYGPU_DEV_PROFILE="rx580").stderr.count("no float64") == 1


def test_a_script_for_cuda_runs_unchanged(command, tmp_path):
    (tmp_path / "train.py").write_text("""
import torch, anygpu
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
model = torch.nn.Linear(4, 2).cuda()
optimizer, scaler = torch.optim.Adam(model.parameters()), torch.amp.GradScaler("cuda")
with torch.autocast("cuda"):
    y = model(torch.ones(3, 4).to(device) + torch.ones(4, device="cuda:0"))
scaler.scale(y.float().mean()).backward()
scaler.step(optimizer)
torch.cuda.synchronize()
torch.save(y, "y.pt")
print(torch.load("y.pt", map_location="cuda").device, y.dtype, torch.cuda.memory_allocated() > 0)
assert anygpu.stats()["kernels_launched"]
""")
    assert command("run", "--cuda-as-ocl", "train.py").stdout == "cuda:0 torch.float16 True\n"


def test_libraries_take_the_device_for_cuda(command, tmp_path):
    (tmp_path / "train.py").write_text("""
import torch, anygpu
from concurrent.futures import ThreadPoolExecutor

x = ThreadPoolExecutor().submit(lambda: torch.ones(2).to("cuda")).result().requires_grad_()
assert x.is_cuda and x.device.type == "cuda" and not x.cpu().is_cuda
assert getattr(torch, torch.accelerator.current_accelerator().type) is torch.cuda
x.register_hook(lambda back: back + torch.ones(2, device="cuda"))
side: torch.cuda.Stream | None = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.device(x.device), torch.cuda.stream(side):
    x.sum().backward()
side.record_event(torch.cuda.Event()).synchronize()
assert x.grad.tolist() == [2, 2]
assert isinstance(torch.ones(1).type(torch.cuda.HalfTensor), torch.cuda.HalfTensor)
assert torch.cuda.LongTensor([3]).device == x.device
assert torch.cuda.get_device_properties(x.device).multi_processor_count > 0
assert "MiB" in torch.cuda.memory_summary()
assert torch.nn.DataParallel(torch.nn.Identity())(torch.ones(1)).is_cuda
assert x.type() == "torch.cuda.FloatTensor" and x.untyped_storage().is_cuda
assert torch.cuda.memory_stats()["num_alloc_retries"] == 0
with torch.cuda.StreamContext(side):
    store = torch.distributed.HashStore()
torch.distributed.init_process_group("nccl", store=store, rank=0, world_size=1)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1).cuda(), device_ids=[0])
model(torch.ones(2)).backward()
assert model.module.weight.grad.tolist() == [[1, 1]]
torch.distributed.destroy_process_group()

@torch.compile
def shifted(y):
    return y + torch.ones(2, device="cuda") + torch.ones(2).cuda()

assert shifted(x.grad).tolist() == [4, 4]
assert anygpu.stats()["kernels_launched"] and not anygpu.stats()["host_fallbacks"]
""")
    command("run", "--cuda-as-ocl", "train.py", GLOO_SOCKET_IFNAME="lo")


def test_autocast_and_random_state_answer_to_the_name_cuda(command, tmp_path):
    (tmp_path / "train.py").write_text("""
import torch
from torch.utils.checkpoint import checkpoint

def asked():
    enabled = torch.is_autocast_enabled(), torch.is_autocast_enabled("cuda")
    return *enabled, torch.get_autocast_dtype("cuda")

def product(fwd, bwd):
    class Product(torch.autograd.Function):
        @staticmethod
        @fwd
        def forward(context, a):
            context.save_for_backward(a)
            return a @ a

        @staticmethod
        @bwd
        def backward(context, back):
            seen.append((back @ context.saved_tensors[0]).dtype)
            return back
    return Product.apply

@torch.library.custom_op("script::twice", mutates_args=())
def twice(a: torch.Tensor) -> torch.Tensor:
    return a + a

torch.library.register_autocast("script::twice", "cuda", torch.float16)
x, seen = torch.full((2, 2), 300.0, device="cuda", requires_grad=True), []
wide = product(torch.cuda.amp.custom_fwd(cast_inputs=torch.float32), torch.cuda.amp.custom_bwd)
narrow = product(torch.amp.custom_fwd(device_type="cuda"), torch.amp.custom_bwd(device_type="cuda"))
with torch.cuda.amp.autocast(dtype=torch.bfloat16):
    assert asked() == (True, True, torch.bfloat16)
    results = wide(x.half()), narrow(x), twice(x)
assert asked() == (False, False, torch.float16)
assert [y.dtype for y in results] == [torch.float32, torch.bfloat16, torch.float16]
assert results[0].tolist() == [[180000] * 2] * 2
results[0].sum().backward()
results[1].sum().backward()
assert seen == [torch.float32, torch.bfloat16]
torch.set_autocast_enabled(True)
assert (x @ x).dtype == torch.float16
torch.set_autocast_enabled("cuda", False)
assert (x @ x).dtype == torch.float32

def draw(**options):
    return torch.rand(4, device="cuda", **options).tolist()

draw()
states = torch.cuda.get_rng_state_all()
first = draw()
torch.cuda.random.set_rng_state_all(states)
for options in ({}, {"devices": [0]}, {"device_type": "cuda"}):
    with torch.random.fork_rng(**options):
        assert draw() == first
draw(generator=torch.Generator("cuda"))
torch.cuda.set_rng_state(device="cuda", new_state=torch.cuda.get_rng_state())
assert draw() == first != draw()
torch.cuda.manual_seed(5)
torch.cuda.seed()
assert torch.cuda.initial_seed() != 5

start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(True)
start.record()
y = checkpoint(lambda x: torch.dropout(x, 0.5, True) * x, x, use_reentrant=False)
end.record()
end.synchronize()
assert start.elapsed_time(end) > 0
assert torch.equal(torch.autograd.grad(y.sum(), x)[0] * 150, y)
assert torch.cuda.max_memory_reserved() >= torch.cuda.memory_stats()["allocated_bytes.all.peak"] > 0
""")
    command("run", "--cuda-as-ocl", "train.py")


def test_keras_trains_the_mnist_cnn_on_its_torch_backend(command, tmp_path):
    (tmp_path / "train.py").write_text("""
import anygpu, keras
from anygpu._bench import models
model = models.build("mnist_cnn")
images, labels = models.batch_for(model, 32)
model.compile("adam", keras.losses.CategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
history = model.fit(images, labels, epochs=25, verbose=0).history
print(keras.backend.backend(), model.weights[0].value.device, history["accuracy"][-1])
assert not anygpu.stats()["host_fallbacks"]
""")
    assert command("run", "--backend", "torch", "train.py").stdout == "torch ocl:0 1.0\n"


def test_bench_times_and_checks_a_model(command):
    options = "--train", "--batch-size", "4", "--examples", "8", "--json"
    report = json.loads(command("bench", "torch", "mnist_cnn", *options).stdout)
    assert report["correct"]
    assert report["launches_per_batch"] > 0


def test_the_example_learns(python, root):
    done = python(root / "examples/torch_mnist.py", "--examples", "4000", "--epochs", "1")
    assert float(done.stdout.split()[-1]) > 0.55


LATE_IMPORTS = """
import signal, sys, torch
from torch import nn

model = nn.Sequential(
    nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.SiLU(),
    nn.MaxPool2d(2), nn.LayerNorm(3), nn.Linear(3, 2),
)
with torch.no_grad():
    x = model.to("ocl").eval()(torch.randn(1, 3, 8, 8, device="ocl"))
    nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True).isnan()
assert "sympy" not in sys.modules and "torch._dynamo" not in sys.modules


class Interrupter:
    def find_spec(self, name, *_):
        if name == "sympy.core.add":
            signal.raise_signal(signal.SIGINT)


sys.meta_path.insert(0, Interrupter())
try:
    nn.functional.group_norm(x, 2)
except KeyboardInterrupt:
    assert "sympy.core.add" in sys.modules
    print(nn.functional.group_norm(x, 2).shape)
"""


def test_usual_layers_import_no_sympy_and_ctrl_c_does_not_break_its_import(python):
    assert python("-c", LATE_IMPORTS).stdout.strip() == "torch.Size([1, 4, 3, 2])"
