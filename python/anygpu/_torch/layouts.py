"""Sparse and nested tensors. The device holds their parts, and the CPU computes most ops."""

import functools
from collections.abc import Callable
from typing import Any

from anygpu._torch import hooks, sparse
from anygpu._torch.fallback import through_the_host

# PyTorch's kernels of these, and of views, only put dense tensors together or take them apart.
_SPARSE = """
    _coalesced_ _nnz _sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors clone
    copy_ copy_sparse_to_sparse_ dense_dim empty empty_like is_coalesced resize_ resize_as_sparse_
    sparse_dim sparse_resize_ sparse_resize_and_clear_ zero_"""
_NESTED = """
    _nested_tensor_size _nested_tensor_storage_offsets _nested_tensor_strides _to_copy clone copy_
    empty_like is_same_size"""
_STRUCTURAL = {"Sparse": _SPARSE, "SparseCsr": _SPARSE, "NestedTensor": _NESTED}


def _sparse_kernel(op: Any, *arguments: Any, **options: Any) -> Any:
    outcome = sparse.KERNELS[op](*arguments, **options)
    return through_the_host(op, *arguments, **options) if outcome is NotImplemented else outcome


def register(nested_kernels: dict[Any, Callable[..., Any]]) -> None:
    for layout, names in _STRUCTURAL.items():
        structural = names.split()
        for op in hooks.ops_with_kernel(f"{layout}CPU"):
            if layout == "NestedTensor" and op in nested_kernels:
                kernel = nested_kernels[op]
            elif layout != "NestedTensor" and op in sparse.KERNELS:
                kernel = functools.partial(_sparse_kernel, op)
            elif op.is_view or op.overloadpacket.__name__ in structural:
                kernel = hooks.on_the_cpu_key(op, f"{layout}CPU")
            else:
                kernel = functools.partial(through_the_host, op)
            hooks.implement(op, kernel, layout + hooks.KEY)
