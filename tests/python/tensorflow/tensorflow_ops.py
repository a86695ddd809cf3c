"""Holds each op that we compile against TensorFlow's CPU kernel, in values and in errors.

    python tests/python/tensorflow/tensorflow_ops.py [--sample COUNT] [--variants REGEX] [OP...]

Each op has a plain call here, which must run on the device. Its variants have other types, extreme
values, and operands of the wrong shape. They may run anywhere, but must end as on the CPU.
"""

import argparse
import random
import re
import sys
import warnings

import anygpu
import numpy as np
import tensorflow as tf
from anygpu._tensorflow import hooks, rules

RANDOM = np.random.default_rng(0)
SPECIAL = [np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 0.5, -0.5, 2.5, -3, 7, 100, -100, 1e-8, 6e4]
CALLS = {}


class Variable(np.ndarray):
    """Marks an operand that is passed as a variable's handle."""


def f(*shape):
    return RANDOM.uniform(0.1, 0.9, shape).astype("float32")


def v(*shape):
    return f(*shape).view(Variable)


def i(values, dtype="int32"):
    return np.array(values, dtype)


def c(*shape):
    return f(*shape) + 1j * f(*shape)


def add(ops, *operands, **attributes):
    for op in ops.split():
        CALLS.setdefault(op, []).append((list(operands), attributes))


X, TRUTHS, WHOLE = f(4, 4), f(4, 4) > 0.5, i(RANDOM.integers(1, 5, (4, 4)))
IMAGES, VOLUMES, MATRIX = f(2, 5, 6, 3), f(1, 4, 4, 4, 2), f(2, 3, 3) + 3 * np.eye(3, dtype="f")
add(
    """Neg Abs Sign Square Reciprocal Inv Sqrt Rsqrt Exp Expm1 Log Log1p Sin Cos Tan Asin Acos Atan
    Sinh Cosh Tanh Asinh Acosh Atanh Erf Erfc Erfinv Lgamma Digamma Floor Ceil Round Rint IsFinite
    IsInf IsNan Sigmoid Relu Relu6 LeakyRelu Elu Selu Softplus Softsign ZerosLike OnesLike Snapshot
    StopGradient PreventGradient L2Loss Softmax LogSoftmax Diag DiagPart MatrixDiag
    MatrixDiagPart""",
    X,
)
add(
    """Add AddV2 Sub Mul SquaredDifference Maximum Minimum RealDiv DivNoNan MulNoNan Atan2 Xlogy
    Xlog1py Xdivy NextAfter Less LessEqual Greater GreaterEqual Equal NotEqual ReciprocalGrad
    SqrtGrad RsqrtGrad TanhGrad SigmoidGrad ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad
    SoftplusGrad SoftsignGrad Div FloorDiv FloorMod Mod TruncateDiv TruncateMod Pow Complex MatMul
    BatchMatMulV2 SoftmaxCrossEntropyWithLogits""",
    X,
    f(4, 4),
)
add("Equal NotEqual", X, f(4), incompatible_shape_error=False)
add("BatchMatMulV3", X, f(4, 4), Tout=tf.float32)
add("LogicalAnd LogicalOr", TRUTHS, TRUTHS.T)
add("LogicalNot Where", TRUTHS)
add("Where", X)
add("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", WHOLE, WHOLE.T)
add("Invert PopulationCount", WHOLE)
add("ComplexAbs Real Imag Conj Angle FFT IFFT FFT2D IFFT2D", c(4, 4))
add("RFFT", X, i([4]))
add("IRFFT", c(4, 3), i([4]))
add("RFFT2D", X, i([4, 4]))
add("IRFFT2D", c(4, 3), i([4, 4]))
for target in (tf.int32, tf.uint8, tf.bool, tf.float16, tf.bfloat16, tf.complex64):
    add("Cast", X, DstT=target)
add("Bitcast", X, type=tf.int16)
add("Cross", f(4, 3), f(4, 3))
add("Select SelectV2", TRUTHS, X, f(4, 4))
add("AddN Pack", [X, f(4, 4)])
add("ConcatV2", [X, f(4, 4)], i(1))
add("ConcatOffset", i(1), [i([2, 3]), i([2, 4])])
add("Unpack", X, num=4)
add("Split", i(1), X, num_split=2)
add("SplitV", X, i([1, -1]), i(1), num_split=2)
add("EnsureShape", X, shape=[4, None])
add("Reshape", X, i([2, -1]))
add("ExpandDims", X, i(1))
add("Squeeze", f(4, 1), axis=[1])
add("Transpose", X, i([1, 0]))
add("ConjugateTranspose", c(4, 4), i([1, 0]))
add("Tile", X, i([2, 1]))
add("BroadcastTo", f(3), i([2, 3]))
add("BroadcastArgs BroadcastGradientArgs", i([3, 1]), i([4]))
add("Fill", i([2, 3]), f())
add("Pad", X, i([[1, 0], [2, 1]]))
add("PadV2", X, i([[1, 0], [2, 1]]), f())
add("MirrorPad MirrorPadGrad", f(5, 6), i([[1, 0], [2, 1]]), mode="REFLECT")
add("MirrorPad MirrorPadGrad", f(5, 6), i([[1, 0], [2, 1]]), mode="SYMMETRIC")
add("ReverseV2", X, i([1]))
add("Roll", X, i([1]), i([1]))
add("OneHot", i([0, 2, 1]), i(3), f(), f())
add("Range", f(), f() + 30, np.float32(0.1))
add("DynamicStitch", [i([0, 2]), i([1])], [f(2, 3), f(1, 3)])
add("ListDiff", i([1, 2, 3]), i([2]))
add("Unique", i([3, 1, 3, 2]))
add("InvertPermutation", i([2, 0, 1]))
add("SpaceToDepth DepthToSpace", f(1, 4, 4, 4), block_size=2)
add("SpaceToBatchND BatchToSpaceND", f(4, 4, 4, 1), i([2, 2]), i([[1, 1], [0, 0]]))
WINDOW = {"strides": [1, 2, 2, 1], "padding": "SAME"}
add("ExtractImagePatches", IMAGES, ksizes=[1, 3, 3, 1], rates=[1] * 4, **WINDOW)
add("MatrixBandPart", X, i(1), i(0))
add("MatrixSetDiag", X, f(4))
add("MatrixDiagV3", f(4), i(1), i(-1), i(-1), f())
add("MatrixDiagPartV3", X, i([-1, 1]), f())
add("MatrixSetDiagV3", X, f(3), i(1))
add("Slice", X, i([1, 0]), i([2, -1]))
SLICE = i([1, 0]), i([3, 4]), i([1, 2])
add("StridedSlice", X, *SLICE)
add("StridedSlice", X, *SLICE, shrink_axis_mask=1)
add("StridedSliceGrad", i([4, 4]), *SLICE, f(2, 2))
add("TensorStridedSliceUpdate", X, *SLICE[:2], i([1, 1]), f(2, 4))
add("ResourceStridedSliceAssign", v(4, 4), *SLICE[:2], i([1, 1]), f(2, 4))
add("ReverseSequence", X, i([1, 4, 0, 3]), seq_dim=1)
add("Sum Prod Mean Max Min", X, i([1]))
add("All Any", TRUTHS, i([1]))
add("Cumsum Cumprod ArgMax ArgMin", X, i(1))
add("Cumsum Cumprod", X, i(1), exclusive=True, reverse=True)
add("TopKV2", X, i(3))
add("InTopKV2", X, i([1, 3, 0, 2]), i(2))
add("SparseSoftmaxCrossEntropyWithLogits", X, i([1, 3, 0, 2]))
add("Einsum", [X, f(4, 3)], equation="ij,jk->ki")
add("BiasAdd", X, f(4))
add("BiasAddGrad", IMAGES)
TAPS, DEEP = f(3, 3, 3, 2), {"strides": [1, 2, 2, 2, 1], "padding": "SAME"}
add("Conv2D DepthwiseConv2dNative", IMAGES, TAPS, **WINDOW)
for name, back in (("Conv2D", f(2, 3, 3, 2)), ("DepthwiseConv2dNative", f(2, 3, 3, 6))):
    add(f"{name}BackpropInput", i(IMAGES.shape), TAPS, back, **WINDOW)
    add(f"{name}BackpropFilter", IMAGES, i(TAPS.shape), back, **WINDOW)
add("Conv3D", VOLUMES, f(2, 2, 2, 2, 2), **DEEP)
add("Conv3DBackpropInputV2", i(VOLUMES.shape), f(2, 2, 2, 2, 2), f(1, 2, 2, 2, 2), **DEEP)
add("Conv3DBackpropFilterV2", VOLUMES, i([2] * 5), f(1, 2, 2, 2, 2), **DEEP)
add("MaxPool AvgPool", IMAGES, ksize=[1, 3, 3, 1], **WINDOW)
add("MaxPoolGrad", IMAGES, f(2, 3, 3, 3), f(2, 3, 3, 3), ksize=[1, 3, 3, 1], **WINDOW)
add("AvgPoolGrad", i(IMAGES.shape), f(2, 3, 3, 3), ksize=[1, 3, 3, 1], **WINDOW)
add("MaxPool3D AvgPool3D", VOLUMES, ksize=DEEP["strides"], **DEEP)
POOLED = VOLUMES.reshape(1, *[2] * 7).max((2, 4, 6))
add("MaxPool3DGrad", VOLUMES, POOLED, f(1, 2, 2, 2, 2), ksize=DEEP["strides"], **DEEP)
add("AvgPool3DGrad", i(VOLUMES.shape), f(1, 2, 2, 2, 2), ksize=DEEP["strides"], **DEEP)
for trains in (False, True):
    add("FusedBatchNormV3", IMAGES, f(3), f(3), f(3), f(3), is_training=trains)
    add("FusedBatchNormGradV3", f(2, 5, 6, 3), IMAGES, f(3), f(3), f(3), f(0), is_training=trains)
add("LRN", IMAGES, depth_radius=1)
add("LRNGrad", f(2, 5, 6, 3), IMAGES, IMAGES / (1 + IMAGES**2) ** 0.5, depth_radius=0)
add("RGBToHSV HSVToRGB", f(4, 4, 3))
add("AdjustContrastv2", IMAGES, f())
for convention in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
    add("ResizeNearestNeighbor ResizeNearestNeighborGrad", IMAGES, i([7, 4]), **convention)
    add("ResizeBilinear", IMAGES, i([7, 4]), **convention)
    add("ResizeBilinearGrad", f(2, 7, 4, 3), IMAGES, **convention)
WARPS = np.array([[2.3, 0.4, -7, -1.1, 3, -2.5, 0.02, 0.01], [1, 0, -0.5, 0, 9, -20, 0, 0]], "f")
for mode in ("CONSTANT", "REFLECT", "WRAP", "NEAREST"):
    for kind in ("NEAREST", "BILINEAR"):
        warp = {"fill_mode": mode, "interpolation": kind}
        add("ImageProjectiveTransformV3", IMAGES, WARPS, i([7, 9]), f(), **warp)
add("Cholesky MatrixInverse Qr", MATRIX)
add("MatrixTriangularSolve MatrixSolve", MATRIX, f(2, 3, 2))
ROWS, PLACES = i([3, 0, 2]), i([[3, 1], [0, 0], [2, 1]])
add("Gather", X, ROWS)
add("GatherV2", X, ROWS, i(1))
add("GatherV2", f(3, 4), PLACES, i(1), batch_dims=1)
add("ResourceGather", v(4, 4), ROWS, dtype=tf.float32)
add("GatherNd", X, PLACES)
add("ScatterNd", PLACES, f(3), i([4, 4]))
for kind in ("Update", "Add", "Sub", "Max", "Min"):
    add(f"TensorScatter{kind}", X, PLACES, f(3))
    add(f"ResourceScatter{kind}", v(4, 4), ROWS, f(3, 4))
add("ResourceScatterMul", v(4, 4), ROWS, f(3, 4))
add("ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub", v(4, 4), PLACES, f(3))
for kind in ("Sum", "Prod", "Max", "Min"):
    add(f"UnsortedSegment{kind}", X, i([2, 0, 2, -1]), i(3))
add("AssignAddVariableOp AssignSubVariableOp", v(4, 4), X)
for name, slots, operands in (
    ("GradientDescent", 1, "sg"),
    ("Momentum", 2, "sgs"),
    ("KerasMomentum", 2, "sgs"),
    ("Adam", 3, "ssssssg"),
    ("AdaMax", 3, "sssssg"),
    ("AdagradV2", 2, "ssg"),
    ("Adadelta", 3, "sssg"),
    ("RMSProp", 3, "ssssg"),
    ("CenteredRMSProp", 4, "ssssg"),
):
    numbers = (f() if kind == "s" else f(4) for kind in operands)
    add(f"ResourceApply{name}", *(v(4) for _ in range(slots)), *numbers)
for name in ("Momentum", "KerasMomentum", "Adam"):
    add(f"ResourceApply{name}", *CALLS[f"ResourceApply{name}"][0][0], use_nesterov=True)
KEY = i([2, 3]), i([7], "uint64"), i([1, 2], "uint64"), i(3)
add("StatelessRandomGetKeyCounter", i([1, 2]))
add("StatelessRandomGetKeyCounter", i([2**40, 2**50], "int64"))
add("RngReadAndSkip", i([1, 2, 3], "int64").view(Variable), i(1), i(5, "uint64"))
for dtype in (tf.float16, tf.bfloat16, tf.float32, tf.float64):
    add("StatelessRandomUniformV2 StatelessRandomNormalV2", *KEY, dtype=dtype)
for dtype in (tf.uint32, tf.int64):
    add("StatelessRandomUniformFullIntV2", *KEY, dtype=dtype)
add("StatelessRandomUniformIntV2", *KEY, i(-3), i(9))
add("CheckNumerics", X, message="lost")

IN_PROGRAMS = ("Random", "TruncatedNormal", "TensorList", "EmptyTensorList", "Assert")
"""tensorflow_programs.py has these."""
OTHER_TYPES = {
    "f": ("float16", "bfloat16", "float64", "complex64", "int32", "uint8"),
    "i": ("int8", "int64", "uint32"),
}


def extreme(x, turn):
    """Two operands of 16 numbers meet in other pairs at each turn."""
    if x.dtype.kind in "iu":
        limits = np.iinfo(x.dtype)
        values = np.array([limits.min, limits.max, 0, 1, 2, 3, 40, 7], x.dtype)
        values = np.concatenate([values, -values[3:], values[2:5]])
    else:
        with np.errstate(all="ignore"):
            values = np.array(SPECIAL).astype(x.dtype)
    return np.resize(np.roll(values, turn), x.shape).view(type(x))


def changes(x):
    """Other values and shapes for one operand."""
    if x.dtype.kind in "fc":
        for value in (np.nan, np.inf, -np.inf, 0):
            yield f"all {value}", np.full_like(x, value)
    lasts = {"f": (np.nan, np.inf, -9), "i": (-1, 0, -9, 9), "c": (np.nan, complex(0, np.inf))}
    for value in lasts.get(x.dtype.kind, ()):
        changed = x.copy()
        changed.flat[-1:] = value
        yield f"last {value}", changed
    yield "one more dimension", x[None]
    if x.ndim > 0:
        yield "one dimension less", x[:1].reshape(x.shape[1:]) if x.size else x
        for name, index in {"empty": np.s_[:0], "one row": np.s_[:1]}.items():
            yield name, x[index]
        yield "shorter", x[..., 1:]
    if x.ndim > 1:
        yield "no columns", x[..., :0]


def variants(operands):
    flat = tf.nest.flatten(operands)
    kind = "f" if any(x.dtype.kind == "f" for x in flat) else "i"
    is_data = [
        x.dtype.kind == "f" or (kind == "i" and x.size == 16) or x.dtype.kind == "c" for x in flat
    ]

    def each(change):
        pairs = enumerate(zip(flat, is_data, strict=True))
        return [change(x, n) if is_one else x for n, (x, is_one) in pairs]

    for turn in range(0, 16, 1 if sum(is_data) == 2 and flat[0].size == 16 else 16):
        yield f"extreme {turn}", each(lambda x, n, turn=turn: extreme(x, n * turn))
    for name in OTHER_TYPES[kind] if any(is_data) else ():
        dtype = tf.as_dtype(name).as_numpy_dtype
        scale = 9 if "int" in name and kind == "f" else 1
        typed = each(lambda x, _, dtype=dtype, scale=scale: np.asanyarray(x * scale).astype(dtype))
        yield name, typed
        for turn in (0, 1, 7):
            pairs = enumerate(zip(typed, is_data, strict=True))
            yield (
                f"extreme {name} {turn}",
                [extreme(x, n * turn) if d else x for n, (x, d) in pairs],
            )
        for number in np.flatnonzero(is_data) if "float" in name else ():
            for value in (np.nan, np.inf, -np.inf):
                spoiled = [x.copy() for x in typed]
                spoiled[number].flat[:1] = value
                yield f"{name} operand {number} first {value}", spoiled
    for number, x in enumerate(flat):
        for name, changed in changes(x):
            yield f"operand {number} {name}", [*flat[:number], changed, *flat[number + 1 :]]


def outcome(op, operands, attributes, *, is_traced=False):
    """The results and the variables, or the class of the error and the variables."""
    variables = []

    def tensor(x):
        if isinstance(x, Variable):
            variables.append(tf.Variable(np.asarray(x)))
            return variables[-1].handle
        return tf.constant(x)

    function = getattr(tf.raw_ops, op)
    names = function.__wrapped__.__code__.co_varnames
    given = dict(zip(names, tf.nest.map_structure(tensor, operands), strict=False))

    def call():
        results = function(**given, **attributes)
        return [] if results is None or isinstance(results, tf.Operation) else results

    try:
        results = tf.nest.flatten((tf.function(call, autograph=False) if is_traced else call)())
        error = None
    except (tf.errors.OpError, TypeError, ValueError) as raised:
        results, error = [], raised
    count = {"FusedBatchNormV3": 3, "FusedBatchNormGradV3": 3}.get(op)  # The rest is scratch.
    return error, [np.asarray(one.numpy()) for one in results[:count] + variables]


def disagreement(ours, theirs, *, is_strict=False):
    (our_error, our_values), (their_error, their_values) = ours, theirs
    if type(our_error) is not type(their_error):
        return f"{our_error!r:.150} for {their_error!r:.200}"
    for one, other in zip(our_values, their_values, strict=True):
        if (one.shape, one.dtype) != (other.shape, other.dtype):
            return f"{one.dtype}{one.shape} for {other.dtype}{other.shape}"
        tolerance = {"float16": 1e-2, "bfloat16": 5e-2, "float64": 1e-9}.get(one.dtype.name, 1e-4)
        if one.dtype.kind in "iub":
            is_wrong = one != other
        else:
            a, b = (
                x.astype("complex128" if x.dtype.kind == "c" else "float64") for x in (one, other)
            )
            is_wrong = ~np.isclose(a, b, tolerance, tolerance / 10, equal_nan=True)
            if one.dtype.name in ("float16", "complex64") and not is_strict:
                # The CPU overflows on its way.
                is_wrong &= np.isfinite(b) | (np.isinf(b) & np.isfinite(a))
        if is_wrong.any():
            at = np.flatnonzero(is_wrong)[:4]
            return f"{one.flat[at]} for {other.flat[at]} at {at}"
    return None


def reached_by_a_transform(op, x):
    """Each result reads each term, but an inverse real transform skips two imaginary parts."""
    if op == "IRFFT":
        x = np.concatenate([x.real, x.imag[..., 1:-1]], -1)
    return ~np.isfinite(x).all((-2, -1) if op.endswith("2D") else -1, keepdims=True)


def reached_by_a_convolution(op, operands, attributes):
    """Found by running the op on a mask of what is not finite in one operand, and ones."""
    floats = [n for n, x in enumerate(operands) if x.dtype.kind != "i"]
    reached = False
    for number in floats:
        masks = list(operands)
        for n in floats:
            masks[n] = (~np.isfinite(operands[n]) | (n != number)).astype("float32")
        found = outcome(op, masks, attributes)[1][0] > 0.5
        if number > 0 and "Input" not in op:  # The padding is zeros, which are multiplied too.
            first = 0 if "Filter" in op else 1
            found = found.any(tuple(range(first, first + found.ndim - 2)), keepdims=True)
        reached = reached | found
    return reached


def by_definition(op, operands, attributes):
    """The outcome of a convolution or an FFT, with NaN for all that is not finite. How far the
    CPU's own kernels spread an infinity depends on their algorithms."""
    finite = [np.where(np.isfinite(x), x, np.zeros_like(x)) for x in operands]
    if op == "IRFFT":
        finite[0].real = np.nan_to_num(operands[0].real, posinf=0, neginf=0)
    error, results = outcome(op, finite, attributes)
    if error is not None:
        return error, results
    if "FFT" in op:
        reached = reached_by_a_transform(op, operands[0])
    else:
        reached = reached_by_a_convolution(op, operands, attributes)
    return None, [as_nan(results[0], reached)]


def as_nan(x, reached=False):
    return np.where(reached | ~np.isfinite(x), np.full_like(x, np.nan), x)


def lacks_kernel(error):
    """That the CPU lacks a type is no part of an op's meaning."""
    return isinstance(error, (tf.errors.NotFoundError, tf.errors.UnimplementedError))


def is_undefined(op, name):
    """Where TensorFlow's own CPU kernels, with and without oneDNN, disagree, or give no answer."""
    pattern = {
        "Conv2D": "operand 0 empty|operand 1 no columns",
        "DepthwiseConv2dNative": "operand 0 empty|operand 1 no columns",
        "Softmax": "extreme (0|bfloat16)|(operand 0 last|bfloat16 .* first) (nan|inf)",
        "Erf": "extreme float64|float64 .*inf",  # The CPU has NaN for its limits.
        "Range": "extreme|.* first ",  # It would fill the memory.
    }.get(op)
    return pattern and re.match(pattern, name)


def check(op, name, operands, attributes):
    is_traced = name == "traced"
    is_sum = re.search("Conv|FFT", op) and not all(np.isfinite(x).all() for x in operands)
    with tf.device("CPU"):
        if is_sum:
            theirs = by_definition(op, operands, attributes)
        else:
            theirs = outcome(op, operands, attributes, is_traced=is_traced)
    if lacks_kernel(theirs[0]):
        return None
    before = anygpu.stats()["host_fallbacks"]
    ours = outcome(op, operands, attributes, is_traced=is_traced)
    if is_sum:
        ours = ours[0], [as_nan(one) for one in ours[1]]
    if anygpu.stats()["host_fallbacks"] == before:
        return disagreement(ours, theirs, is_strict=is_sum)
    if name == "traced" or (name == "plain" and op != "MaxPool3DGrad"):
        return "it ran on the CPU"
    # Where these fail, the CPU gives whatever was in its memory.
    return None if op == "Cholesky" or "FFT" in op else disagreement(ours, theirs)


def cases(ops):
    for op in ops:
        for number, (operands, attributes) in enumerate(CALLS[op]):
            yield op, number, "plain", operands, attributes
            yield op, number, "traced", operands, attributes
            for name, flat in variants(operands):
                if not is_undefined(op, name):
                    yield op, number, name, tf.nest.pack_sequence_as(operands, flat), attributes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sample", type=int, help="how many cases to take, if not all")
    parser.add_argument("--variants", default="", help="takes those whose names match")
    parser.add_argument("ops", nargs="*")
    options = parser.parse_args()
    untested = rules.RULES.keys() - CALLS.keys() - rules.NATIVE
    assert all(op.startswith(IN_PROGRAMS) for op in untested), untested
    assert all(map(hooks.op_def, rules.RULES))
    warnings.simplefilter("ignore")
    chosen = [one for one in cases(options.ops or CALLS) if re.search(options.variants, one[2])]
    chosen = random.Random(0).sample(chosen, options.sample) if options.sample else chosen
    failures = 0
    for op, number, name, operands, attributes in chosen:
        if found := check(op, name, operands, attributes):
            print(f"{op} {number}, {name}: {found}", flush=True)
            failures += 1
    print(f"{failures} of {len(chosen)} cases disagree")
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
