"""CUDA graphs. A capture notes the ops that are called, and a replay calls them again."""

import contextlib
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from anygpu._torch import hooks
from anygpu._torch.tensors import is_ours, layout_of, map_tensors, map_values, tensor_on, tensors_in

_captures: list["_Capture"] = []


@dataclass(frozen=True)
class _View:
    """A tensor of a graph: the number of its storage, and its place there."""

    storage: int
    layout: tuple[Any, Any, Any, int]


class _Capture(TorchDispatchMode):  # type: ignore[misc]
    """Results are held weakly, so that a replay stores only those that the program has kept."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any, list[tuple[int, _View]]]] = []
        self.inputs: dict[int, Any] = {}
        self.results: dict[_View, weakref.ref[Any]] = {}
        self.overwritten: list[tuple[Any, Any]] = []
        self._numbers = weakref.WeakKeyDictionary[Any, int]()

    def _view_of(self, tensor: Any, is_result: bool = False) -> Any:
        if not is_ours(tensor):
            return tensor
        storage = tensor.untyped_storage()
        if storage not in self._numbers:
            number = self._numbers[storage] = len(self.inputs) + len(self.results)
            if is_result:
                self.results[_View(number, layout_of(tensor))] = weakref.ref(storage)
            else:
                self.inputs[number] = storage
        return _View(self._numbers[storage], layout_of(tensor))

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if op.is_view or torch.Tag.inplace_view in op.tags:
            return op(*args, **kwargs)
        reads_ours = any(map(is_ours, tensors_in((args, kwargs))))
        if reads_ours and op is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a value cannot be read while a graph is captured")
        given = map_tensors(self._view_of, (args, kwargs))
        formals = {formal.name: formal for formal in hooks.schema(op).arguments}
        named = dict(zip(formals, args, strict=False)) | kwargs
        # The schema of batch normalisation does not say that it writes its running statistics.
        written = [v for n, v in named.items() if formals[n].is_write or n.startswith("running_")]
        for tensor in filter(is_ours, tensors_in(written)):
            if self._view_of(tensor).storage in self.inputs:
                self.overwritten.append((tensor.data, tensor.clone()))
        outcome = op(*args, **kwargs)
        made = [
            (place, self._view_of(tensor, is_result=True))
            for place, tensor in enumerate(tensors_in(outcome))
            if is_ours(tensor) and tensor.untyped_storage() not in self._numbers
        ]
        if reads_ours or made:
            self.calls.append((op, given, made))
        return outcome


class CUDAGraph:
    def __init__(self, *_given: Any, **_named: Any) -> None:
        self.reset()

    def reset(self) -> None:
        self._capture = _Capture()

    def capture_begin(self, *_given: Any, **_named: Any) -> None:
        self.reset()
        _captures.append(self._capture.__enter__())

    def capture_end(self) -> None:
        """Captured ops must not have happened, so what they wrote is taken back."""
        _captures.remove(self._capture)
        self._capture.__exit__(None, None, None)
        while self._capture.overwritten:
            tensor, before = self._capture.overwritten.pop()
            tensor.copy_(before)

    def replay(self) -> None:
        storages = dict(self._capture.inputs)

        def tensor_of(view: Any) -> Any:
            return tensor_on(storages[view.storage], *view.layout) if type(view) is _View else view

        with torch.no_grad(), hooks.without_autocast():
            for op, given, made in self._capture.calls:
                args, kwargs = map_values(tensor_of, given)
                results = tensors_in(op(*args, **kwargs))
                storages |= {view.storage: results[place].untyped_storage() for place, view in made}
            for view, reference in self._capture.results.items():
                if (kept := reference()) is not None:
                    tensor_on(kept, *view.layout).copy_(tensor_of(view))

    def pool(self) -> tuple[int, int]:
        return pool_handle()

    def instantiate(self) -> None:
        """The first replay compiles it."""

    def register_generator_state(self, generator: Any) -> None:
        """Each replay draws from the generators as they then are."""


@contextlib.contextmanager
def graph(cuda_graph: CUDAGraph, *_given: Any, **_named: Any) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()


def pool_handle() -> tuple[int, int]:
    """The device has one pool of memory."""
    return 0, 0


def is_capturing() -> bool:
    return bool(_captures)
