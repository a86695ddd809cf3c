"""What a CPU kernel checks and XLA's does not, written as ops that are compiled with it.

An execution in which a check fails gives no results and changes no variable. The same work then
runs on the CPU, which raises TensorFlow's own error, or gives its own answer.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from anygpu._tensorflow import hooks, nodes
from anygpu._tensorflow.analysis import Function
from anygpu._tensorflow.whole import need_constant
from anygpu._tensorflow.writer import Tensor, Writer

_T = hooks.types
BOOL = _T.DT_BOOL


def tell_compiler(target: str, truth: Tensor) -> Tensor:
    """One of the custom calls in src/frontends/xla/hlo/import.hpp."""
    settings = {"target_name": f"anygpu.{target}", "backend_config": "", "shape": []}
    return truth.writer.op("XlaCustomCall", [truth], dtype=_T.DT_BOOL, **settings)


class Call:
    """One node, as it is written into the function that the device runs."""

    def __init__(self, function: Function, node: Any, writer: Writer) -> None:
        self._function, self.node, self.writer = function, node, writer
        self.awaited = nodes.awaited(node)
        """What the node waits for, which its checks join."""
        self.may_fail = False
        """Whether a check is left to the execution."""
        self.inputs = [Tensor(writer, one, function.dtypes[one]) for one in nodes.operands(node)]

    def attribute(self, name: str) -> Any:
        return nodes.attribute(self.node, name)

    def constant(self, tensor: Tensor) -> Any:
        """Its value as an array, or None unless the function spells it out."""
        node = self._function.by_name.get(nodes.producer(tensor.name))
        is_known = node is not None and node.op == "Const"
        return hooks.tensor_value(node.attr["value"].tensor) if node and is_known else None

    def again(self, *inputs: Tensor) -> list[Tensor]:
        """The results of the same op, on those operands or on its own."""
        node = self.writer.copy(self.node)
        node.name += f"/ocl_{len(self.writer.definition.node_def)}"
        node.input[:] = [one.name for one in inputs or self.inputs] + self.awaited
        return self.writer.results(node)

    def wait_for(self, name: str) -> None:
        self.awaited.append(f"^{nodes.producer(name)}")

    def check(self, truths: Tensor) -> None:
        self.may_fail = True
        # TensorFlow drops an op without state that nothing reads. This one has state, and does
        # nothing to a scalar.
        self.wait_for(tell_compiler("check", truths.all()).op("RandomShuffle").name)

    def expect(self, truth: Tensor) -> None:
        """A check of shapes or constants. If it fails, XLA refuses to compile the function."""
        size = truth.all().to(_T.DT_INT32).op("Reshape", [1])
        self.wait_for(self.writer.op("Reshape", 0, size).name)

    def expect_alike(self, *tensors: Tensor) -> None:
        """That they have one shape."""
        self.wait_for(self.writer.op("Pack", tensors).name)

    def value_of(self, variable: Tensor, dtype: int) -> Tensor:
        return variable.op("ReadVariableOp", dtype=dtype, after=self.awaited)

    def check_indices(self, indices: Tensor, limit: Tensor) -> None:
        wide = indices.to(_T.DT_INT32 if indices.dtype == _T.DT_INT32 else _T.DT_INT64)
        self.check((wide >= 0) & (wide < limit.to(wide.dtype)))


Rewrite = Callable[[Call], list[Tensor] | None]
"""Adds an op's checks. It returns the tensors that replace the op's results, or None to keep it."""


def _is_integer(tensor: Tensor) -> bool:
    return bool(hooks.as_dtype(tensor.dtype).is_integer)


def assertion(call: Call) -> list[Tensor]:
    call.expect(call.inputs[0].rank.equals(0))
    call.check(call.inputs[0])
    return []


def finite(call: Call) -> None:
    for x in call.inputs:
        if not _is_integer(x):
            call.check(x.op("IsFinite"))


def numerics(call: Call) -> list[Tensor]:
    finite(call)
    return call.inputs


def _check_no_nan(call: Call, x: Tensor) -> None:
    if not _is_integer(x):
        call.check(x.equals(x))


def no_nan(call: Call) -> None:
    _check_no_nan(call, call.inputs[0])


def _check_comparable(call: Call, values: Tensor) -> None:
    """Where the CPU takes the larger or smaller of two, a NaN counts by its place."""
    if call.node.op.endswith(("Max", "Min")):
        _check_no_nan(call, values)


def constant_operand(call: Call) -> None:
    """XLA checks it only if it is a constant."""
    call.wait_for(need_constant(call.inputs[0]).name)


def divisor(call: Call) -> None:
    known = call.constant(call.inputs[1])
    if _is_integer(call.inputs[1]) and (known is None or not known.all()):
        call.check(call.inputs[1].differs(0))


def exponent(call: Call) -> None:
    known = call.constant(call.inputs[1])
    if _is_integer(call.inputs[1]) and (known is None or (known < 0).any()):
        call.check(call.inputs[1] >= 0)


def cast(call: Call) -> None:
    """Where a float does not fit a whole type, XLA saturates and the CPU does not."""
    source, target = (hooks.as_dtype(call.attribute(name).type) for name in ("SrcT", "DstT"))
    if target.is_integer and (source.is_floating or source.is_complex):
        x = call.inputs[0].to(_T.DT_DOUBLE if source.name == "float64" else _T.DT_FLOAT)
        call.check((x >= float(target.min)) & (x < float(target.max + 1)))


def in_top_k(call: Call) -> None:
    finite(call)
    call.check_indices(call.inputs[1], call.inputs[0].shape[1])


def labels(call: Call) -> None:
    call.check_indices(call.inputs[1], call.inputs[0].shape[1])


def gather(call: Call) -> None:
    table, indices, *axis = call.inputs
    batch = call.attribute("batch_dims").i if call.node.op == "ResourceGather" else 0
    call.check_indices(indices, table.shape[axis[0] if axis else batch])


def _check_positions(call: Call, indices: Tensor, shape: Tensor) -> None:
    depth = indices.shape[-1].op("Reshape", [1])
    call.expect(depth > 0)
    call.check_indices(indices, shape.op("Slice", [0], depth))


def gather_nd(call: Call) -> None:
    _check_positions(call, call.inputs[1], call.inputs[0].shape)


def scatter_nd(call: Call) -> None:
    is_new = call.node.op == "ScatterNd"
    indices, updates = call.inputs[:2] if is_new else call.inputs[1:]
    shape = call.inputs[2].to(_T.DT_INT32) if is_new else call.inputs[0].shape
    call.expect((indices.rank > 1) & (updates.rank > 0))
    _check_positions(call, indices, shape)
    _check_comparable(call, call.inputs[0])
    _check_comparable(call, updates)


def scatter_rows(call: Call) -> None:
    variable, indices, updates = call.inputs
    call.check_indices(indices, variable.shape[0])
    rows = call.value_of(variable, updates.dtype).op("GatherV2", indices, 0)
    call.expect_alike(rows, updates)
    _check_comparable(call, rows)
    _check_comparable(call, updates)


def segments(call: Call) -> None:
    """Negative numbers are dropped by both."""
    values, numbers, count = call.inputs
    _check_comparable(call, values)
    call.expect(count.rank.equals(0) & (count >= 0))
    call.check(numbers.to(_T.DT_INT64) < count.to(_T.DT_INT64))


def sequence_lengths(call: Call) -> None:
    call.check_indices(call.inputs[1], call.inputs[0].shape[call.attribute("seq_dim").i] + 1)


def same_shape_as_variable(call: Call) -> None:
    variable, value = call.inputs
    call.expect_alike(call.value_of(variable, value.dtype), value)


def window(call: Call) -> None:
    """XLA checks a constant start, and moves any other until the slice fits."""
    x, start, size = call.inputs
    if call.constant(start) is None:
        call.check((start >= 0) & (start + size.op("Maximum", 0) <= x.shape.to(start.dtype)))


def strided_window(call: Call) -> None:
    """Likewise for single indices. A range that is no constant has no fixed size, and is
    refused."""
    x, start = call.inputs[:2]
    single, ellipsis, new = (
        call.attribute(f"{name}_mask").i for name in ("shrink_axis", "ellipsis", "new_axis")
    )
    if call.constant(start) is not None:
        return
    shape = x.to(_T.DT_INT32) if call.node.op == "StridedSliceGrad" else x.shape
    for place in range(single.bit_length()):
        if single >> place & 1:
            earlier = (1 << place) - 1
            dim: Any = place - (new & earlier).bit_count()
            if ellipsis & earlier:
                dim = place + (new >> place).bit_count() - start.op("Size")
            size = shape[dim].to(start.dtype)
            call.check_indices(start[place] + size, size * 2)


def band(call: Call) -> None:
    for dim, count in enumerate(call.inputs[1:], -2):
        known = call.constant(count)
        if known is None or np.any(known > 0):
            call.check(count <= call.inputs[0].shape[dim].to(count.dtype))


def list_item(call: Call) -> None:
    call.check_indices(call.inputs[1], call.inputs[0].op("TensorListLength"))


def new_list_item(call: Call) -> list[Tensor]:
    """In XLA all items have one shape, and a smaller one would be padded."""
    _, index, item = call.inputs
    list_item(call)
    (changed,) = call.again()
    call.expect_alike(changed.op("TensorListGetItem", index, -1, element_dtype=item.dtype), item)
    return [changed]


def list_length(call: Call) -> None:
    if (count := call.attribute("num_elements").i) >= 0:
        call.expect(call.inputs[0].op("TensorListLength").equals(count))


def cholesky(call: Call) -> list[Tensor]:
    (factor,) = call.again()
    call.check(factor.op("MatrixDiagPart") > 0)
    call.check(factor.op("IsFinite"))
    return [factor]


def triangular_solve(call: Call) -> list[Tensor]:
    (solution,) = call.again()
    call.check(call.inputs[0].op("MatrixDiagPart").differs(0))
    call.check(solution.op("IsFinite"))
    return [solution]


def invertible(call: Call) -> list[Tensor]:
    """A matrix whose product with its inverse is near the identity is not singular."""
    matrix = call.inputs[0]
    (result,) = call.again()
    product = matrix.op("BatchMatMulV2", matrix.op("MatrixInverse"))
    error = product.op("MatrixSetDiag", product.op("MatrixDiagPart") - 1)
    call.check(error.op("Abs").op("Sum", -1) < 0.1)
    call.check(result.op("IsFinite"))
    return [result]


def ordered_bounds(call: Call) -> None:
    low, high = call.inputs[-2:]
    bounds = call.constant(low), call.constant(high)
    if bounds[0] is None or bounds[1] is None or not np.all(bounds[0] < bounds[1]):
        call.check(low < high)
