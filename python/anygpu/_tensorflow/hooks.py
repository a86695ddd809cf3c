"""All that we use of TensorFlow's private Python. Importing it fails if a part is missing."""

import functools
import os
from collections.abc import Callable
from typing import Any

from tensorflow.core.framework import function_pb2, types_pb2
from tensorflow.core.protobuf import config_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.eager import context, core, execute
from tensorflow.python.framework import constant_op, errors, kernels, op_def_registry
from tensorflow.python.ops import gen_resource_variable_ops

FunctionDef = function_pb2.FunctionDef
types = types_pb2
OpError = errors.OpError
Context = context.Context
constants = constant_op
op_def = op_def_registry.get
quick_execute = execute.quick_execute
Status = core._NotOkStatusException
UNIMPLEMENTED = errors.UNIMPLEMENTED

for _name in ("call_function", "remove_function", "_set_global_seed", "get_function_def"):
    getattr(Context, _name)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original, and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))


def wrap_eager_ops(wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the op's name, and a function that runs it."""
    fast, slow = pywrap_tfe.TFE_Py_FastPathExecute, pywrap_tfe.TFE_Py_Execute
    pywrap_tfe.TFE_Py_FastPathExecute = lambda *a: wrapper(a[1], lambda: fast(*a))
    pywrap_tfe.TFE_Py_Execute = lambda handle, _device, name, *rest: wrapper(
        os.fsdecode(name), lambda: slow(handle, _device or current().device_name, name, *rest)
    )


def is_unset(tensor: Any) -> bool:
    is_resource = tensor._datatype_enum() == types.DT_RESOURCE
    return is_resource and not gen_resource_variable_ops.var_is_initialized_op(tensor)


def current() -> Any:
    return context.context()


@functools.cache
def kernels_of(op: str, device: str) -> list[Any]:
    return [k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type == device]


@functools.lru_cache(16)
def without_grappler(config: bytes) -> bytes:
    changed = config_pb2.ConfigProto.FromString(config)
    changed.graph_options.rewrite_options.disable_meta_optimizer = True
    return bytes(changed.SerializeToString())
