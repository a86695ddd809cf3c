"""All that we use of TensorFlow's private Python. Importing it fails if a part is missing."""

import ctypes
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tensorflow.core.framework import function_pb2, graph_pb2, node_def_pb2, types_pb2
from tensorflow.core.protobuf import config_pb2
from tensorflow.python import pywrap_tfe
from tensorflow.python.client import device_lib, session
from tensorflow.python.eager import context, core
from tensorflow.python.framework import (
    constant_op,
    device,
    dtypes,
    errors,
    kernels,
    op_def_library,
    op_def_registry,
    ops,
    tensor_util,
)
from tensorflow.python.ops import script_ops, while_v2

FunctionDef = function_pb2.FunctionDef
NodeDef = node_def_pb2.NodeDef
types = types_pb2
loops = while_v2
OpError = errors.OpError
Context = context.Context
Session = session.BaseSession
CallableOptions = config_pb2.CallableOptions
eager_mode = context.eager_mode
is_outside_sessions = ops.executing_eagerly_outside_functions
constants = constant_op
native = pywrap_tfe
local_devices = device_lib
DType = dtypes.DType
as_dtype = dtypes.as_dtype
attribute_value = op_def_library.value_to_attr_value
tensor_proto = tensor_util.make_tensor_proto
tensor_value = tensor_util.MakeNdarray
op_def = functools.lru_cache(4096)(op_def_registry.get)
Status = core._NotOkStatusException
FAILURES = Status, OpError
"""An eager op raises either."""
TakeTheSlowPath = core._FallbackException
UNIMPLEMENTED = errors.UNIMPLEMENTED

CPU = "/device:CPU:0"
_CPU_SPEC = device.DeviceSpec.from_string(CPU)
_execute = pywrap_tfe.TFE_Py_Execute
_as_error = core._status_to_exception
call_function = Context.call_function
make_callable = Session._make_callable_from_options
"""TensorFlow's own, as is the one before."""
LIBRARY = Path(pywrap_tfe.__file__).parents[1] / "libtensorflow_cc.so.2"

for _name in ("remove_function", "_set_global_seed", "_initialize_physical_devices"):
    getattr(Context, _name)
for _owner, _name in ((Session, "_do_run"), (loops, "util_v1")):
    getattr(_owner, _name)


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """The wrapper gets the original, and then its arguments."""
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(lambda *a, **k: wrapper(original, *a, **k)))


def current() -> Any:
    return context.context()


def _run(name: str, inputs: list[Any], attributes: Any, count: int, place: str = "") -> list[Any]:
    """An op or a function, past our hooks and past the gradient tape."""
    try:
        return list(_execute(current()._handle, place, name, inputs, attributes, count))
    except Status as status:
        raise _as_error(status) from None


def run_and_wait(name: str, inputs: list[Any], count: int) -> list[Any]:
    """A function, as it is written. Its error is raised here, even if eager ops are
    asynchronous."""
    options, executor = current().function_call_options, current().executor
    config = _without_grappler(options.config_proto_serialized)
    attributes = "executor_type", options.executor_type or "", "config_proto", config
    if not executor.is_async():
        return _run(name, inputs, attributes, count)
    executor.wait()
    with context.execution_mode(context.SYNC):
        return _run(name, inputs, attributes, count)


def on_cpu(function: Callable[..., Any], *arguments: Any) -> Any:
    """As under `tf.device`, whose scope a KeyboardInterrupt can leave open."""
    thread = current()._thread_local_data
    name, spec = thread.device_name, thread.device_spec
    if is_elsewhere(name):
        return function(*arguments)
    try:
        thread.device_name, thread.device_spec = CPU, _CPU_SPEC
        return function(*arguments)
    finally:
        thread.device_name, thread.device_spec = name, spec


def is_elsewhere(place: str) -> bool:
    """Whether a request for that device keeps an op off ours. One for a GPU that is not there does
    not."""
    return bool(place) and (
        "CPU" in place
        or ("GPU" in place and bool(current().num_gpus()))
        or ("/job:" in place and "/job:localhost" not in place)
    )


def is_eager(value: Any) -> bool:
    return isinstance(value, ops.EagerTensor)


def to_cpu(tensor: Any) -> Any:
    is_ours = "OCL" in tensor.device and not is_resource(tensor)
    return tensor._copy_nograd(device_name=CPU) if is_ours else tensor


def alias_of(tensor: Any) -> Any:
    """Another tensor with the same memory."""
    return tensor._copy_nograd(device_name=tensor.device)


def tensor_of(array: Any, dtype: int | None = None) -> Any:
    return on_cpu(constant_op.convert_to_eager_tensor, array, current(), dtype)


def constant_of(node: Any) -> Any:
    value = node.attr["value"].tensor
    return tensor_of(tensor_value(value), value.dtype)


def is_resource(tensor: Any) -> bool:
    return bool(tensor._datatype_enum() == types.DT_RESOURCE)


def is_our_variable(tensor: Any) -> bool:
    return is_resource(tensor) and "OCL" in tensor.device


def has_value(variable: Any) -> bool:
    return bool(_run("VarIsInitializedOp", [variable], None, 1)[0])


def new_cpu_variable(dtype: int) -> Any:
    """It has no value yet, and lives as long as this handle."""
    attributes = "dtype", dtype, "shape", None, "shared_name", context.anonymous_name()
    return _run("VarHandleOp", [], attributes, 1, CPU)[0]


def copy_variable(source: Any, target: Any, dtype: int) -> None:
    if has_value(source):
        value = _run("ReadVariableOp", [source], ("dtype", dtype), 1)
        _run("AssignVariableOp", [target, *value], ("dtype", dtype), 0)


def python_node(
    name: str, function: Any, operands: list[str], inputs: list[Any], outputs: list[Any]
) -> Any:
    """A graph's node that calls the function on arrays, for as long as the function lives."""
    node = NodeDef(name=name, op="PyFunc", input=operands)
    node.attr["token"].s = script_ops._py_funcs.insert(function).encode()
    for attribute, tensors in (("Tin", inputs), ("Tout", outputs)):
        dtypes = [one.dtype for one in tensors]
        node.attr[attribute].CopyFrom(attribute_value(dtypes, "list(type)", attribute))
    return node


def extend_session(owner: Any, added: list[Any]) -> bool:
    """Adds nodes to a session and not to its graph, which only the C API can. False if it fails."""
    owner._extend_graph()
    if type(type(owner._session)).__name__ != "pybind11_type":
        return False
    # Such an object has its pointer right after Python's header.
    pointer = ctypes.c_void_p.from_address(id(owner._session) + object.__basicsize__)
    graph = graph_pb2.GraphDef(node=added, versions=owner.graph.graph_def_versions)
    library, text = ctypes.CDLL(str(LIBRARY)), graph.SerializeToString()
    library.TF_NewStatus.restype = ctypes.c_void_p
    status = ctypes.c_void_p(library.TF_NewStatus())
    library.TF_ExtendGraph(pointer, text, ctypes.c_size_t(len(text)), status)
    code = library.TF_GetCode(status)
    library.TF_DeleteStatus(status)
    return bool(code == 0)


@functools.cache
def kernels_of(op: str, device: str) -> list[Any]:
    return [k for k in kernels.get_registered_kernels_for_op(op).kernel if k.device_type == device]


@functools.lru_cache(16)
def _without_grappler(config: bytes) -> bytes:
    changed = config_pb2.ConfigProto.FromString(config)
    changed.graph_options.rewrite_options.disable_meta_optimizer = True
    return bytes(changed.SerializeToString())
