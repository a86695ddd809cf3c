"""The ops that are known to mean on the device what they mean on the CPU. No other is compiled
outside `jit_compile=True`.

tensorflow_ops.py, among the tests, holds each op here against its CPU kernel.
"""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from anygpu._tensorflow import (
    checks,
    draws,
    formulas,
    hooks,
    nodes,
    optimizers,
    resizing,
    shapes,
    warping,
)

_T = hooks.types
FLOATS = frozenset({_T.DT_HALF, _T.DT_BFLOAT16, _T.DT_FLOAT, _T.DT_DOUBLE})
INTEGERS = frozenset(getattr(_T, f"DT_{u}INT{n}") for u in ("", "U") for n in (8, 16, 32, 64))
_REAL = FLOATS | INTEGERS | {_T.DT_BOOL}
NUMBERS = _REAL | {_T.DT_COMPLEX64}
_WITH_LISTS = NUMBERS | {_T.DT_VARIANT}


class Rule(NamedTuple):
    rewrite: checks.Rewrite | None = None
    dtypes: frozenset[int] = NUMBERS
    """Those that its tensors may have."""
    allows: Callable[[Any], bool] | None = None
    """A further test of the node."""


def _unless(*flags: str) -> Callable[[Any], bool]:
    return lambda node: not any(nodes.attribute(node, flag).b for flag in flags)


def _is_unseeded(node: Any) -> bool:
    """The CPU then takes a seed at random, so any numbers will do."""
    return not nodes.attribute(node, "seed").i and not nodes.attribute(node, "seed2").i


def _keeps_a_loops_values(node: Any) -> bool:
    """For its gradient. XLA's lists have a fixed capacity, and these never exceed theirs."""
    return bool(node.name.rstrip("_0123456789").endswith("/accumulator"))


def _is_never_empty(node: Any) -> bool:
    """TensorFlow crashes when it hands an empty variable to a program."""
    shape = node.attr["shape"].shape
    return not shape.unknown_rank and all(dim.size > 0 for dim in shape.dim)


def _has_one_convention(node: Any) -> bool:
    return _unless("align_corners")(node) or _unless("half_pixel_centers")(node)


def _is_traced(node: Any) -> bool:
    """An eager op's node names no inputs."""
    return bool(node.input)


def _is_known_warp(node: Any) -> bool:
    return (
        node.attr["dtype"].type in FLOATS
        and node.attr["interpolation"].s in (b"NEAREST", b"BILINEAR")
        and nodes.attribute(node, "fill_mode").s in (b"CONSTANT", b"REFLECT", b"WRAP", b"NEAREST")
    )


_NATIVE = """Const Identity IdentityN NoOp VarHandleOp ReadVariableOp AssignVariableOp VariableShape
    VarIsInitializedOp Shape ShapeN Size Rank"""
NATIVE = frozenset(_NATIVE.split())
"""Their kernels on the device are TensorFlow's own, and compile nothing."""
PADDED = ("Where", "Unique")
"""XLA pads their results, which get their true sizes when they leave the program."""

_GROUPS = {
    # Without arithmetic.
    _NATIVE: Rule(),
    "VarHandleOp": Rule(allows=_is_never_empty),
    "Identity IdentityN ZerosLike AddN": Rule(dtypes=_WITH_LISTS),
    """StopGradient PreventGradient Snapshot EnsureShape Reshape ExpandDims Squeeze Transpose
    ConjugateTranspose Pack Unpack ConcatV2 ConcatOffset Split SplitV Tile BroadcastTo Fill OnesLike
    Pad PadV2 MirrorPad MirrorPadGrad ReverseV2 Roll Bitcast Select SelectV2 OneHot
    BroadcastArgs BroadcastGradientArgs DynamicStitch ListDiff SpaceToDepth DepthToSpace
    SpaceToBatchND BatchToSpaceND Diag DiagPart MatrixDiag
    MatrixDiagPart MatrixSetDiag MatrixDiagV3 MatrixDiagPartV3 MatrixSetDiagV3
    TensorStridedSliceUpdate ResourceStridedSliceAssign""": Rule(),
    # In 16 bits the CPU rounds its way to another length.
    "Range": Rule(dtypes=_REAL - {_T.DT_HALF, _T.DT_BFLOAT16}),
    "InvertPermutation": Rule(checks.constant_operand),
    "MatrixBandPart": Rule(checks.band),
    "Slice": Rule(checks.window),
    "StridedSlice StridedSliceGrad": Rule(checks.strided_window),
    "ReverseSequence": Rule(checks.sequence_lengths),
    # Element by element.
    """Add AddV2 Sub Mul Neg Abs Sign Square SquaredDifference Maximum Minimum RealDiv DivNoNan
    MulNoNan Reciprocal Inv Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan Atan2 Sinh
    Cosh Tanh Asinh Acosh Atanh Erf Erfc Erfinv Lgamma Digamma Xlogy Xlog1py Xdivy Floor Ceil Round
    Rint IsFinite IsInf IsNan NextAfter Less LessEqual Greater GreaterEqual Equal NotEqual
    LogicalAnd LogicalOr LogicalNot BitwiseAnd BitwiseOr BitwiseXor Invert PopulationCount Complex
    ComplexAbs Real Imag Conj Angle Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Softsign TanhGrad
    SigmoidGrad LeakyReluGrad SoftplusGrad SoftsignGrad Cross""": Rule(),
    "ReciprocalGrad SqrtGrad RsqrtGrad": Rule(formulas.gradient_of_a_power),
    "ReluGrad Relu6Grad": Rule(formulas.relu_gradient),
    "EluGrad SeluGrad": Rule(formulas.elu_gradient),
    "Div FloorDiv FloorMod Mod TruncateDiv TruncateMod": Rule(checks.divisor),
    "Pow": Rule(checks.exponent, _REAL),
    "LeftShift RightShift": Rule(formulas.shift),
    "Cast": Rule(checks.cast, allows=_unless("Truncate")),
    # Reductions, products and layers.
    """Sum Prod Mean Max Min All Any Cumsum Cumprod L2Loss MatMul BatchMatMulV2
    BatchMatMulV3 Einsum BiasAdd BiasAddGrad Softmax SoftmaxCrossEntropyWithLogits Conv2D
    Conv2DBackpropInput Conv2DBackpropFilter Conv3D Conv3DBackpropInputV2 Conv3DBackpropFilterV2
    DepthwiseConv2dNative DepthwiseConv2dNativeBackpropInput DepthwiseConv2dNativeBackpropFilter
    AvgPool AvgPoolGrad AvgPool3D AvgPool3DGrad FusedBatchNormV3 FusedBatchNormGradV3
    FFT IFFT FFT2D IFFT2D RFFT IRFFT RFFT2D IRFFT2D""": Rule(),
    "ArgMax ArgMin MaxPool": Rule(formulas.extreme),
    "MaxPoolGrad": Rule(checks.no_nan),
    # Eagerly the CPU gives each of equal maxima the gradient. In a function the first gets it.
    "MaxPool3DGrad": Rule(checks.finite, allows=_is_traced),
    "LogSoftmax": Rule(formulas.in_float32),
    """MaxPool3D ExtractImagePatches LRN LRNGrad RGBToHSV HSVToRGB
    AdjustContrastv2""": Rule(checks.finite),
    "TopKV2": Rule(checks.no_nan, allows=lambda node: nodes.attribute(node, "sorted").b),
    "InTopKV2": Rule(checks.in_top_k),
    "SparseSoftmaxCrossEntropyWithLogits": Rule(checks.labels),
    "ResizeNearestNeighbor": Rule(resizing.nearest, _REAL, _has_one_convention),
    "ResizeNearestNeighborGrad": Rule(resizing.nearest_gradient, _REAL, _has_one_convention),
    "ResizeBilinear": Rule(resizing.bilinear, _REAL, _has_one_convention),
    "ResizeBilinearGrad": Rule(resizing.bilinear_gradient, _REAL, _has_one_convention),
    "ImageProjectiveTransformV3": Rule(warping.projective, _REAL, _is_known_warp),
    "Cholesky": Rule(checks.cholesky, FLOATS),
    "Qr": Rule(checks.finite, FLOATS),
    "MatrixTriangularSolve": Rule(checks.triangular_solve, FLOATS),
    "MatrixInverse MatrixSolve": Rule(checks.invertible, FLOATS),
    # Indices.
    "Gather": Rule(checks.gather),
    "GatherV2 ResourceGather": Rule(
        checks.gather, allows=lambda node: nodes.attribute(node, "batch_dims").i >= 0
    ),
    "Where": Rule(dtypes=_REAL),
    "Unique": Rule(dtypes=INTEGERS),
    "GatherNd": Rule(checks.gather_nd),
    """ScatterNd TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax
    TensorScatterMin ResourceScatterNdUpdate ResourceScatterNdAdd
    ResourceScatterNdSub""": Rule(checks.scatter_nd),
    """ResourceScatterUpdate ResourceScatterAdd ResourceScatterSub ResourceScatterMul
    ResourceScatterMax ResourceScatterMin""": Rule(checks.scatter_rows, _REAL),
    """UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax
    UnsortedSegmentMin""": Rule(checks.segments),
    # Variables.
    "AssignAddVariableOp AssignSubVariableOp": Rule(checks.same_shape_as_variable),
    """ResourceApplyGradientDescent ResourceApplyMomentum ResourceApplyKerasMomentum
    ResourceApplyAdam ResourceApplyAdagradV2 ResourceApplyAdadelta""": Rule(),
    "ResourceApplyAdaMax": Rule(optimizers.adamax, FLOATS - {_T.DT_BFLOAT16}),
    "ResourceApplyRMSProp": Rule(optimizers.rmsprop, FLOATS),
    "ResourceApplyCenteredRMSProp": Rule(optimizers.centered_rmsprop, FLOATS),
    # Lists.
    """TensorListReserve TensorListFromTensor TensorListLength TensorListElementShape
    TensorListPushBack TensorListPopBack""": Rule(dtypes=_WITH_LISTS),
    "EmptyTensorList": Rule(None, _WITH_LISTS, _keeps_a_loops_values),
    "TensorListGetItem": Rule(checks.list_item, _WITH_LISTS),
    "TensorListSetItem": Rule(
        checks.new_list_item, _WITH_LISTS, _unless("resize_if_index_out_of_bounds")
    ),
    "TensorListStack": Rule(checks.list_length, _WITH_LISTS),
    # Random numbers.
    "RandomUniform RandomStandardNormal TruncatedNormal": Rule(allows=_is_unseeded),
    "RandomUniformInt": Rule(checks.ordered_bounds, allows=_is_unseeded),
    "RngReadAndSkip": Rule(),
    "StatelessRandomGetKeyCounter": Rule(draws.key_and_counter),
    "StatelessRandomUniformFullIntV2": Rule(draws.bits),
    "StatelessRandomUniformV2": Rule(draws.uniform),
    "StatelessRandomUniformIntV2": Rule(draws.uniform_integers),
    "StatelessRandomNormalV2": Rule(draws.normal),
    # Checks of the program's own.
    "Assert": Rule(checks.assertion, NUMBERS | {_T.DT_STRING}),
    "CheckNumerics": Rule(checks.numerics),
}
RULES = {op: rule for group, rule in _GROUPS.items() for op in group.split()}

_SHAPES = {
    "TanhGrad SigmoidGrad LeakyReluGrad SoftplusGrad SoftsignGrad": shapes.alike,
    "BatchMatMulV2 BatchMatMulV3": shapes.product,
    "Einsum": shapes.einsum,
    "BroadcastTo": shapes.broadcast,
    "FFT IFFT FFT2D IFFT2D RFFT IRFFT RFFT2D IRFFT2D": shapes.transform,
    "DynamicStitch": shapes.stitch,
    "MatrixDiagPartV3 MatrixSetDiagV3": shapes.diagonals,
    "MirrorPadGrad": shapes.mirrored_gradient,
    """MaxPoolGrad MaxPool3DGrad AvgPoolGrad AvgPool3DGrad DepthwiseConv2dNativeBackpropInput
    DepthwiseConv2dNativeBackpropFilter""": shapes.gradient_of_a_layer,
    "MatrixSolve": shapes.system,
    "GatherV2 ResourceGather": shapes.batches,
    "TopKV2": shapes.ranks(None, 0),
    "ExtractImagePatches": shapes.ranks(4),
    "MaxPool3D AvgPool3D": shapes.ranks(5),
    "Conv3D": shapes.ranks(5, 5),
    "FusedBatchNormGradV3": shapes.gradient_of_batch_norm,
    "FusedBatchNormV3": shapes.batch_norm,
    "RngReadAndSkip": shapes.ranks(1, 0, 0),
}


@functools.cache
def rewrites(op: str) -> list[checks.Rewrite]:
    """First what its shapes must be, and then its rule's own."""
    found = [expect for group, expect in _SHAPES.items() if op in group.split()]
    return found + [rewrite for rewrite in [RULES[op].rewrite] if rewrite]


def xla_has(node: Any) -> bool:
    def fits(constraint: Any) -> bool:
        given = node.attr.get(constraint.name)
        types = [given.type, *given.list.type] if given is not None else []
        return {t for t in types if t} <= set(constraint.allowed_values.list.type)

    return any(all(map(fits, one.constraint)) for one in hooks.kernels_of(node.op, "XLA_CPU_JIT"))


def allows(node: Any) -> bool:
    rule = RULES.get(node.op)
    return (
        rule is not None
        and nodes.dtypes_of(node) - {_T.DT_RESOURCE} <= rule.dtypes
        and (rule.allows is None or rule.allows(node))
        and (xla_has(node) or not hooks.kernels_of(node.op, "XLA_CPU_JIT"))
    )


def allows_in_jit(node: Any) -> bool:
    """There an op has XLA's meaning, with us as without."""
    dtypes = nodes.dtypes_of(node) - {_T.DT_RESOURCE}
    return xla_has(node) and (dtypes <= _WITH_LISTS or node.op in ("Const", "Assert", "NoOp"))


def is_message(node: Any) -> bool:
    """Of all the ops that are compiled only Assert reads one, and only when it fails."""
    return bool(node.op == "Const" and node.attr["dtype"].type == _T.DT_STRING)


@functools.cache
def needs_no_look(op: str) -> bool:
    """Whether the op may go to the device by itself as it is, whatever its operands and attributes.
    The bounds of a slice are then constants."""
    rule = RULES.get(op)
    if rule is None or op.startswith("TensorList"):
        return False
    is_plain = {*rewrites(op)} <= {checks.window, checks.strided_window}
    return is_plain and rule.allows is None and rule.dtypes >= NUMBERS


@functools.cache
def updates_or_gathers(op: str) -> bool:
    """Whether it computes with a variable in place, and so must run where that lies."""
    kinds = "Resource(Apply|Sparse|Scatter|Gather|Strided|Count)|Assign(Add|Sub)Variable|Rng"
    return bool(re.match(f"{kinds}|Stateful(Uniform|Standard|Truncated|Random)", op))


@functools.cache
def may_be_work(op: str) -> bool:
    """Whether the op computes with numbers, as opposed to strings, lists, files or Python."""
    definition = hooks.op_def(op)
    if definition is None or op in NATIVE or op in nodes.CONTROL or "PyFunc" in op:
        return False
    fixed = {formal.type for formal in (*definition.input_arg, *definition.output_arg)}
    is_numeric = fixed.isdisjoint({_T.DT_STRING, _T.DT_VARIANT, _T.DT_RESOURCE})
    return updates_or_gathers(op) or (
        is_numeric and bool(definition.input_arg and definition.output_arg)
    )


def is_work(node: Any) -> bool:
    return may_be_work(node.op) and nodes.dtypes_of(node).isdisjoint({_T.DT_STRING, _T.DT_VARIANT})


def can_be_cut_at(node: Any) -> bool:
    """Not in TensorFlow 1's control flow and references, or where ops must run at the same time."""
    definition = hooks.op_def(node.op)
    return (
        definition is not None
        and not re.fullmatch("Switch|Merge|Enter|_?(Host)?(Send|Recv)|(Collective|Nccl).*", node.op)
        and not any(formal.is_ref for formal in definition.output_arg)
    )
