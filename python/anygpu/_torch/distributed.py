"""Collectives over gloo, which knows only the host's memory: tensors go there and come back."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from anygpu._torch import hooks
from anygpu._torch.tensors import is_ours, map_tensors, tensors_in

# What they do with their first argument. All other collectives overwrite it.
_READ = ("send", "barrier")
_UPDATE = ("allreduce_", "allreduce_coalesced_", "broadcast_", "reduce_", "gather_into_tensor_")
_RECEIVE = ("recv_", "recv_any_source_")

_receipts: set[Any] = set()  # PyTorch keeps only their C++ part.


def _receipt(work: Any, deliver: Callable[[], None]) -> Any:
    """`irecv` must return at once, since the other rank may ask before it sends, too."""

    class Receipt(torch.distributed.Work):  # type: ignore[misc]
        def wait(self, *timeout: Any, **named: Any) -> bool:
            if self in _receipts:
                work.wait(*timeout, **named)
                _receipts.remove(self)
                deliver()
            return True

        def is_completed(self) -> bool:
            return self not in _receipts

        def _source_rank(self) -> int:
            return int(work._source_rank())

    _receipts.add(receipt := Receipt())
    return receipt.boxed()


def _copy_on_host(tensor: Any) -> Any:
    if not is_ours(tensor):
        return tensor
    copy = tensor.detach().cpu()
    return copy if copy.is_sparse else copy.contiguous()


def _room_on_host(tensor: Any) -> Any:
    return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")


def _staged(op: Any, first: Any, *rest: Any, **options: Any) -> Any:
    name = op.overloadpacket.__name__
    staged = map_tensors(_copy_on_host if name in _READ + _UPDATE else _room_on_host, first)
    outcome = op(staged, *map_tensors(_copy_on_host, rest), **options)
    if name in _READ:
        return outcome

    def deliver() -> None:
        for tensor, copy in zip(tensors_in(first), tensors_in(staged), strict=True):
            # As gloo writes: unseen by autograd. The `data` of a sparse tensor is a copy.
            (tensor if tensor.is_sparse else tensor.data).copy_(copy)

    has_tensors = isinstance(outcome, tuple)
    work = torch.distributed.Work.unbox(outcome[-1] if has_tensors else outcome)
    if name in _RECEIVE:
        return _receipt(work, deliver)
    work.wait()
    deliver()
    finished = hooks.finished_work(tensors_in(first))
    return (first, finished) if has_tensors else finished


def register() -> None:
    for name in hooks.op_names():
        if name.startswith("c10d::") and hooks.schema(op := hooks.overload_of(name)).returns:
            for key in (hooks.KEY, f"Sparse{hooks.KEY}"):
                hooks.implement(op, functools.partial(_staged, op), key)


def install() -> None:
    """A group that has gloo for the CPU or for our device has it for both."""
    if not torch.distributed.is_available():
        return
    torch.distributed.Backend.default_device_backend_map[hooks.NAME] = "gloo"
    config = torch.distributed.BackendConfig
    configure = config.__init__

    @functools.wraps(configure)
    def init(self: Any, *given: Any, **named: Any) -> None:
        configure(self, *given, **named)
        backends = self.device_backend_map
        for known, other in (("cpu", hooks.NAME), (hooks.NAME, "cpu")):
            if backends.get(known) == "gloo":
                backends.setdefault(other, backends[known])

    config.__init__ = init
