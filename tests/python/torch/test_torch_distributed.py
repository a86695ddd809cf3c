"""Two ranks over gloo train as one process does on the CPU."""

RANKS = """
import copy, datetime, torch, anygpu
from torch import distributed, nn
from torch.distributed import fsdp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

distributed.init_process_group(timeout=datetime.timedelta(seconds=200))
rank = distributed.get_rank()
distributed.all_reduce(total := torch.ones(1))
distributed.barrier()
assert total == 2 and not torch.ocl.is_initialized()
torch.manual_seed(0)
batches = torch.randn(3, 8, 6)

class Net(nn.Module):
    def __init__(self, has_unused):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(6, 5), nn.Linear(5, 3)])
        self.unused = nn.Linear(2, 2) if has_unused else None

    def forward(self, x):
        return self.layers[1](self.layers[0](x).tanh())

def trained(model, batches):
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        if hasattr(model, "clip_grad_norm_"):
            model.clip_grad_norm_(0.3)
        else:
            nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        optimizer.step()
    return get_model_state_dict(model, options=StateDictOptions(full_state_dict=True))

def replicated(model):
    return nn.parallel.DistributedDataParallel(model, find_unused_parameters=True)

def wrapped(model):
    policy = fsdp.wrap.ModuleWrapPolicy([nn.Linear])
    return fsdp.FullyShardedDataParallel(model, auto_wrap_policy=policy)

def sharded(model):
    for part in (*model.layers, model):
        fsdp.fully_shard(part)
    return model

for spread in (replicated, wrapped, sharded):
    model, launched = Net(spread is replicated), anygpu.stats()["kernels_launched"]
    found = trained(spread(copy.deepcopy(model).to("ocl")), batches.chunk(2, 1)[rank].to("ocl"))
    torch.testing.assert_close(found, trained(model, batches), check_device=False)
    assert anygpu.stats()["kernels_launched"] > launched

# Both ranks ask before either gives.
mine, theirs = torch.full((2,), rank + 1.0, device="ocl"), torch.zeros(2, device="ocl")
for work in [distributed.irecv(theirs, 1 - rank), distributed.isend(mine, 1 - rank)]:
    work.wait()
assert theirs.tolist() == [2 - rank] * 2
assert not anygpu.stats()["host_fallbacks"]
distributed.destroy_process_group()
"""


def test_data_parallel_and_sharded_training(python, tmp_path):
    (tmp_path / "train.py").write_text(RANKS)
    local = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"
    python("-m", "torch.distributed.run", *local, "train.py", GLOO_SOCKET_IFNAME="lo")
