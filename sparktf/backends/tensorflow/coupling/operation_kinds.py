"""What TensorFlow's operations do with an axis, as far as `row_flow.py` has to know."""

import re
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from sparktf.backends.tensorflow.internals import bodies_of


def _named(text: str) -> set[str]:
    return set(text.split())


ADDING = _named("Add AddV2 AddN Sub Pack")
MULTIPLYING = _named("Mul MulNoNan")
DIVIDING = _named("RealDiv DivNoNan")
LINEAR = _named("Identity StopGradient Neg Cast Reshape Squeeze ExpandDims Transpose Sum Mean")
LINEAR |= _named("StridedSlice EnsureShape")
SUMMING = _named("Sum L2Loss ScatterNd UnsortedSegmentSum")
PICKING = _named("StridedSlice Slice Unpack GatherV2")
LOOKING_UP = _named("GatherV2 GatherNd ResourceGather ResourceGatherNd")
REPEATING = _named("Fill BroadcastTo Tile")
DRAWING = ("StatelessRandom", "StatelessTruncated", "Random", "TruncatedNormal")
TAKING_SIZES = _named("Reshape BroadcastTo Tile Slice StridedSlice")

_ELEMENTWISE = _named("""
    Abs Acos Acosh Add AddN AddV2 Asin Asinh AsString Atan Atan2 Atanh BesselI0 BesselI0e BesselI1
    BesselI1e Betainc BiasAdd Bitcast BitwiseAnd BitwiseOr BitwiseXor Bucketize Cast Ceil
    CheckNumerics LeftShift RightShift
    ClipByValue Complex ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Elu EnsureShape Equal Erf Erfc
    Erfinv Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Identity Igamma Igammac Imag Inv
    IsFinite IsInf IsNan LeakyRelu Less LessEqual Lgamma Log Log1p LogicalAnd LogicalNot LogicalOr
    LookupTableFindV2 Maximum Minimum Mod Mul MulNoNan Ndtri Neg NotEqual OnesLike Pow
    PreventGradient Real RealDiv Reciprocal Relu Relu6 Rint Round Rsqrt Select SelectV2 Selu Sigmoid
    Sign Sin Sinh Snapshot Softplus Softsign Sqrt Square SquaredDifference StopGradient
    StringToHashBucketFast StringToNumber Sub Tan Tanh Xdivy Xlog1py Xlogy ZerosLike
    RegexFullMatch RegexReplace StaticRegexFullMatch StaticRegexReplace StringJoin StringLength
    StringLower StringStrip StringToHashBucketStrong StringUpper Substr
""")
# Where these work on an axis they change its size, so one that keeps its size is untouched.
_RESIZING = _named("""
    All Any ArgMax ArgMin BatchMatMul BatchMatMulV2 BatchMatMulV3 BroadcastTo ConcatV2
    EuclideanNorm ExpandDims MatMul Max Mean Min MirrorPad OneHot Pack Pad PadV2 Prod ResourceGather
    Slice Split SplitV Squeeze Sum Tile Transpose Unpack
""")
# These treat the axes before their last so many as a batch.
_WORKING_ON_LAST = dict.fromkeys(
    _named("Softmax LogSoftmax TopKV2 FFT IFFT RFFT IRFFT MatrixDiagV3"), 1
)
_WORKING_ON_LAST |= dict.fromkeys(
    _named("Cholesky MatrixBandPart MatrixDeterminant MatrixDiagPartV3 MatrixInverse FFT2D"), 2
)
# These take a batch along the first axis of each input that has rows.
_BATCHED = _named("""
    AvgPool AvgPool3D Conv2D Conv3D DepthToSpace DepthwiseConv2dNative ExtractImagePatches InTopKV2
    MaxPool MaxPool3D ResizeBicubic ResizeBilinear ResizeNearestNeighbor SpaceToDepth
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits
""")
_BATCHED |= _named("""
    AdjustContrastv2 AdjustHue AdjustSaturation Dilation2D HSVToRGB ImageProjectiveTransformV3 LRN
    RGBToHSV ResizeArea ScaleAndTranslate
""")
_ALONG_AN_AXIS = _named("Cumsum Cumprod CumulativeLogsumexp ReverseV2 Roll")
_KNOWN = {*_ELEMENTWISE, *_RESIZING, *_WORKING_ON_LAST, *_BATCHED, *_ALONG_AN_AXIS, *SUMMING}
_KNOWN |= _named("Einsum GatherV2 IdentityN Reshape StridedSlice")
_CHANGING_STATE = re.compile("Assign|Resource(?!Gather)|LookupTable(Insert|Remove|Import)|Rng")

IsRowCount = Callable[[tf.Tensor, int], bool]  # for an entry of a constant vector


def is_known(operation: tf.Operation) -> bool:
    if operation.type == "FusedBatchNormV3":
        return not operation.get_attr("is_training")
    return operation.type in _KNOWN


def changes_state(operation: tf.Operation) -> bool:
    """Returns whether an operation writes to a variable or a table, or runs a graph that does."""
    inner = (each for body in bodies_of(operation) for each in body.get_operations())
    return bool(_CHANGING_STATE.match(operation.type)) or any(map(changes_state, inner))


def handles_behind(table: tf.Tensor) -> list[tf.Tensor]:
    """Returns the handles of the variables whose gradient stays sparse in a lookup in `table`."""
    if table.op.type in ("ReadVariableOp", "Identity", "Cast", "AddV2"):
        return [each for given in table.op.inputs for each in handles_behind(given)]
    return [table] if table.dtype == tf.resource else []


def is_smooth(operation: tf.Operation) -> bool:
    """Returns whether an operation on sizes treats every number of rows by one formula."""
    if operation.type == "Maximum":  # against a division by zero
        floors = [tf.get_static_value(each) for each in operation.inputs]
        return any(each is not None and np.all(each <= 1) for each in floors)
    others = _named("Prod ConcatV2 Reciprocal Inv")
    return operation.type in ADDING | MULTIPLYING | DIVIDING | LINEAR | PICKING | others


def keeps_order(
    operation: tf.Operation, axes: Sequence[int | None], is_row_count: IsRowCount
) -> bool:
    """Returns whether an operation keeps the rows apart and in order.

    Its result must have the axis of rows once, and at its size. `axes` has that axis for each
    input, or None.
    """
    kind, inputs, first = operation.type, operation.inputs, axes[0]
    if kind in _ELEMENTWISE or kind in _RESIZING:
        return True
    if kind == "IdentityN":  # of tf.custom_gradient
        return True
    if kind in _BATCHED or kind == "FusedBatchNormV3":
        return set(axes) <= {0, None} and first == 0
    if kind == "Einsum":
        operands = operation.get_attr("equation").decode().partition("->")[0].split(",")
        pairs = zip(operands, inputs, axes, strict=True)
        return len({_label(*each) for each in pairs if each[2] is not None}) == 1
    if first is None:
        return kind == "GatherV2"  # of a table
    rank = inputs[0].shape.rank
    if kind in _WORKING_ON_LAST:
        return first < rank - _WORKING_ON_LAST[kind]
    if kind in _ALONG_AN_AXIS or kind == "GatherV2":
        worked_on = tf.get_static_value(inputs[-1])
        return worked_on is not None and first not in np.ravel(worked_on) % rank
    return kind == "StridedSlice" and _slices_whole_axis(operation, first, is_row_count)


def _label(operand: str, tensor: tf.Tensor, axis: int | None) -> str:
    """The letter of an axis in an operand of einsum, or its place within the ellipsis."""
    before, _, after = operand.partition("...")
    hidden = range(tensor.shape.rank - len(before) - len(after))
    return [*before, *map(str, reversed(hidden)), *after][axis or 0]


def _slices_whole_axis(operation: tf.Operation, axis: int, is_row_count: IsRowCount) -> bool:
    """Returns whether a StridedSlice takes all of an axis, whatever the number of rows.

    A slice is cut off at the end of an axis, so x[:1000] would keep the size of a short one.
    """
    tensor, _, end, strides = operation.inputs

    def has(mask: str, at: int) -> bool:
        return bool(operation.get_attr(f"{mask}_mask") >> at & 1)

    entries: list[int | None] = [at for at in range(end.shape[0]) if not has("new_axis", at)]
    for place, at in enumerate(entries):
        if at is not None and has("ellipsis", at):
            entries[place : place + 1] = [None] * (tensor.shape.rank - len(entries) + 1)
            break
    entry = entries[axis] if axis < len(entries) else None
    if entry is None:
        return True
    steps, starts = tf.get_static_value(strides), tf.get_static_value(operation.inputs[1])
    is_from_start = has("begin", entry) or (starts is not None and starts[entry] == 0)
    is_to_end = has("end", entry) or is_row_count(end, entry)
    return steps is not None and steps[entry] == 1 and is_from_start and is_to_end
