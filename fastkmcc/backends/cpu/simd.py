"""Explicit vectors for Numba code.

LLVM's loop vectoriser keeps to half-width registers and cannot hold a block of sums in them, so the hot loops
use vectors explicitly. A ``Lanes`` value spans several registers, for instruction-level parallelism.
``+``, ``-``, ``*`` and ``/`` act on it lane by lane, and a scalar operand takes its precision.
"""

import operator
import platform
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model, type_callable

from fastkmcc.backends.cpu.jit import Compiled, intrinsic
from fastkmcc.backends.cpu.numba_compat import (
    CPU_FEATURES,
    cast_value,
    emit_external_call,
    get_element_pointer,
    get_llvm_type,
    unpack_tuple,
    wrap_as_matrix,
)

type Vector = Any  # A Lanes value, in the annotations of compiled functions.

_AVX2, _AVX512 = "+avx2" in CPU_FEATURES, "+avx512f" in CPU_FEATURES
_VECTOR_BITS = 2048 if _AVX512 else 1024  # Four registers: enough to hide the latency of a polynomial.
# A strip is the part of a vector for which six running sums fit the registers: 32 with AVX-512, 16 with AVX2.
_STRIP_BITS = 2048 if _AVX512 else 512
FRACTION_BITS = 4 if _AVX512 else 0  # Of a float64 `power_of_two`. Only AVX-512 looks up 16 values in one instruction.
FAST_DIVISION = not _AVX512  # Intel's divider is no faster per lane on wide registers; its multipliers are.
_X86 = platform.machine().lower() in ("x86_64", "amd64")
_FLUSH_SUBNORMALS = 0x8040  # The FTZ and DAZ bits of x86's MXCSR register.
_INT32 = ir.IntType(32)


class Lanes(types.Type):
    """Numba's type for a vector of floats."""

    def __init__(self, dtype: types.Float, bits: int) -> None:
        self.dtype = dtype
        self.count = bits // dtype.bitwidth
        super().__init__(f"fastkmcc.Lanes({dtype}, {self.count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), lanes.count))


def _shuffle(builder: Any, vector: Any, indices: Sequence[int], continuation: Any = None) -> Any:
    mask = ir.Constant(ir.VectorType(_INT32, len(indices)), list(indices))
    return builder.shuffle_vector(vector, vector if continuation is None else continuation, mask)


def _broadcast(context: Any, builder: Any, value: Any, value_type: Any, lanes: Lanes) -> Any:
    if isinstance(value_type, Lanes):
        return value
    empty = ir.Constant(get_llvm_type(context, lanes), ir.Undefined)
    single = builder.insert_element(empty, cast_value(context, builder, value, value_type, lanes.dtype), _INT32(0))
    return _shuffle(builder, single, [0] * lanes.count)


def _find_vector_type(value_types: Any) -> Any:
    return next((value_type for value_type in value_types if isinstance(value_type, Lanes)), None)


def _create_generator(emit: Callable[..., Any]) -> Callable[..., Any]:
    """Make a Numba code generator of ``emit(builder, *vectors)``, broadcasting any scalar argument."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = _find_vector_type(signature.args)
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_broadcast(context, builder, value, value_type, lanes) for value, value_type in pairs))

    return generate


def _define_lanewise(emit: Callable[..., Any], *value_types: Any) -> Any:
    return _find_vector_type(value_types)(*value_types), _create_generator(emit)


def _create_intrinsic_emitter(name: str) -> Callable[..., Any]:
    def emit(builder: Any, *vectors: Any) -> Any:
        value_type = vectors[0].type
        full_name = f"llvm.{name}.v{value_type.count}{value_type.element.intrinsic_name}"
        return emit_external_call(builder, full_name, value_type, vectors)

    return emit


def _define_operator(symbol: Callable[..., Any], emit: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda context: lambda left, right: _find_vector_type((left, right)))
    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(symbol, *operands)(_create_generator(emit))


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)


def _select_below(builder: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", left, right), if_true, if_false)


def _select_larger(builder: Any, left: Any, right: Any) -> Any:
    return _select_below(builder, left, right, right, left)


def _reduce_lanes(builder: Any, vector: Any, combine: Callable[..., Any]) -> Any:
    while (half := vector.type.count // 2) > 0:
        low, high = (_shuffle(builder, vector, range(start, start + half)) for start in (0, half))
        vector = combine(builder, low, high)
    return builder.extract_element(vector, _INT32(0))


def _get_vector_pointer(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes) -> Any:
    """Return the address of a vector that starts at ``array[index]``, the first two arguments."""
    array_type, index_type = signature.args[:2]
    parts = zip(unpack_tuple(builder, values[1]), index_type, strict=True)
    indices = [cast_value(context, builder, part, value_type, types.intp) for part, value_type in parts]
    item = get_element_pointer(context, builder, array_type, values[0], indices, lanes.count)
    return builder.bitcast(item, get_llvm_type(context, lanes).as_pointer())


def _define_vector_sources(bits: int) -> tuple[Compiled, Compiled, Compiled]:
    """Return ``width``, ``zeros`` and ``load`` for vectors of ``bits`` bits. Other operations infer the length."""

    @intrinsic
    def width(_: Any, array: Any) -> Any:
        """Return how many of the array's elements make a vector."""
        count = Lanes(array.dtype, bits).count
        return types.intp(array), lambda context, *_: get_llvm_type(context, types.intp)(count)

    @intrinsic
    def zeros(_: Any, array: Any) -> Any:
        """Return a vector of zeros in the array's precision."""
        lanes = Lanes(array.dtype, bits)
        return lanes(array), lambda context, *_: ir.Constant(get_llvm_type(context, lanes), None)

    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        """Return the vector that starts at ``array[index]``; the index is a tuple and the array is C-ordered."""
        lanes = Lanes(array.dtype, bits)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return builder.load(_get_vector_pointer(context, builder, signature, values, lanes), align=4)

        return (lanes(array, index), generate) if array.layout == "C" else None

    return width, zeros, load


width, zeros, load = _define_vector_sources(_VECTOR_BITS)
strip_width, strip_zeros, load_strip = _define_vector_sources(_STRIP_BITS)


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write a vector where ``load`` would read it."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _get_vector_pointer(context, builder, signature, values, vector), align=4)

    return (types.none(array, index, vector), generate) if array.layout == "C" else None


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """Return ``left * right + addend``, in one instruction where the processor has it."""
    return _define_lanewise(_create_intrinsic_emitter("fmuladd"), left, right, addend)


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return _define_lanewise(_create_intrinsic_emitter("sqrt"), vector)


@intrinsic
def nearest_integer(_: Any, vector: Any) -> Any:
    return _define_lanewise(_create_intrinsic_emitter("rint"), vector)


@intrinsic
def maximum(_: Any, left: Any, right: Any) -> Any:
    """Return the larger in each lane; a NaN in ``left`` is kept."""
    return _define_lanewise(_select_larger, left, right)


@intrinsic
def where_below(_: Any, left: Any, right: Any, if_true: Any, if_false: Any) -> Any:
    """Return ``if_true`` in the lanes where ``left < right``, and ``if_false`` in the rest."""
    return _define_lanewise(_select_below, left, right, if_true, if_false)


@intrinsic
def lanes_at_least(_: Any, left: Any, right: Any) -> Any:
    """Return an integer with a bit set for each lane in which ``left >= right``."""

    def emit(builder: Any, left: Any, right: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">=", left, right), ir.IntType(left.type.count))
        return builder.zext(mask, ir.IntType(64))

    return types.int64(left, right), _create_generator(emit)


@intrinsic
def find_first_lane(_: Any, lanes: Any) -> Any:
    """Return the index of the lowest set bit."""
    return lanes(lanes), lambda context, builder, signature, values: builder.cttz(values[0], ir.IntType(1)(0))


@intrinsic
def reduce_sum(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""
    return vector.dtype(vector), _create_generator(
        lambda builder, value: _reduce_lanes(builder, value, ir.IRBuilder.fadd)
    )


@intrinsic
def reduce_max(_: Any, vector: Any) -> Any:
    """Return the largest lane."""
    return vector.dtype(vector), _create_generator(lambda builder, value: _reduce_lanes(builder, value, _select_larger))


def _split_registers(builder: Any, vector: Any) -> list[Any]:
    """Return the four registers of a vector."""
    count = vector.type.count
    return [_shuffle(builder, vector, range(start, start + count // 4)) for start in range(0, count, count // 4)]


def _join_registers(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_shuffle(builder, left, range(2 * left.type.count), right) for left, right in pairs]
    return parts[0]


def _synchronize_registers(builder: Any, vector: Any) -> Any:
    """Return ``vector`` through an empty instruction that needs all its registers at once.

    With only AVX2's 16 registers, LLVM otherwise finishes one register's chain of steps before it starts the next's.
    """
    if not _AVX2 or _AVX512:
        return vector
    parts = _split_registers(builder, vector)
    value_types = [part.type for part in parts]
    tied = builder.asm(
        ir.FunctionType(ir.LiteralStructType(value_types), value_types), "", "=x,=x,=x,=x,0,1,2,3", parts, False
    )
    return _join_registers(builder, [builder.extract_value(tied, index) for index in range(4)])


def _look_up_table(builder: Any, table: list[int], indices: Any) -> Any:
    """Return ``table[indices % 16]`` for 64-bit lanes, a register at a time."""
    value_type = ir.VectorType(ir.IntType(64), 8)
    low, high = ir.Constant(value_type, table[:8]), ir.Constant(value_type, table[8:])
    name = "llvm.x86.avx512.vpermi2var.q.512"
    return _join_registers(
        builder,
        [
            emit_external_call(builder, name, value_type, [low, part, high])
            for part in _split_registers(builder, indices)
        ],
    )


@intrinsic
def power_of_two(_: Any, vector: Any) -> Any:
    """Return 2 to the power that each lane's lowest bits encode: a biased exponent, then any ``FRACTION_BITS``."""
    bits = vector.dtype.bitwidth
    mantissa, fraction = (52, FRACTION_BITS) if bits == 64 else (23, 0)

    def emit(builder: Any, value: Any) -> Any:
        low_bits = builder.bitcast(value, ir.VectorType(ir.IntType(bits), vector.count))
        power = builder.shl(low_bits, ir.Constant(low_bits.type, [mantissa - fraction] * vector.count))
        if fraction:  # The shift has left a mantissa of 1 + f where 2^f belongs.
            corrections = [round((2 ** (step / 16) - 1 - step / 16) * 2**mantissa) for step in range(16)]
            power = builder.add(power, _look_up_table(builder, corrections, low_bits))
        return builder.bitcast(power, value.type)

    return _define_lanewise(emit, vector)


@intrinsic
def polynomial(_: Any, vector: Any, coefficients: Any) -> Any:
    """Evaluate a polynomial by Horner's rule, from a tuple of coefficients with the constant first."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        terms = unpack_tuple(builder, values[1])
        result, *rest = (_broadcast(context, builder, term, coefficients.dtype, vector) for term in reversed(terms))
        for term in rest:
            result = _synchronize_registers(
                builder, _create_intrinsic_emitter("fmuladd")(builder, result, values[0], term)
            )
        return result

    return vector(vector, coefficients), generate


@intrinsic
def by_precision(_: Any, like: Any, for_float64: Any, for_float32: Any) -> Any:
    """Choose, when compiling, the constant that suits the precision of a vector or an array."""
    choice = 1 if like.dtype.bitwidth == 64 else 2
    value_types = (like, for_float64, for_float32)
    return value_types[choice](*value_types), lambda context, builder, signature, values: values[choice]


@intrinsic
def stack_matrix(_: Any, like: Any, n_rows: Any, n_columns: Any) -> Any:
    """Return an aligned matrix of constant shape in the array's precision, valid until the caller returns."""
    if not all(isinstance(length, types.IntegerLiteral) for length in (n_rows, n_columns)):
        return None
    value_type = types.Array(like.dtype, 2, "C")
    shape = (n_rows.literal_value, n_columns.literal_value)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            data = builder.alloca(get_llvm_type(context, like.dtype), shape[0] * shape[1])
        data.align = 64
        return wrap_as_matrix(context, builder, value_type, data, shape)

    return value_type(like, n_rows, n_columns), generate


def _access_control_register(builder: Any, instruction: str, value: Any) -> Any:
    with builder.goto_entry_block():
        pointer = builder.alloca(value.type)
    builder.store(value, pointer)
    if _X86:  # Other processors handle subnormals at full speed.
        byte_pointer = builder.bitcast(pointer, ir.IntType(8).as_pointer())
        emit_external_call(builder, f"llvm.x86.sse.{instruction}", ir.VoidType(), [byte_pointer])
    return builder.load(pointer)


def _define_mode_switch(update_mode: Callable[[Any, Any], Any]) -> Any:
    def generate(context: Any, builder: Any, *_: Any) -> Any:
        mode = _access_control_register(builder, "stmxcsr", _INT32(0))
        _access_control_register(builder, "ldmxcsr", update_mode(builder, mode))
        return mode

    return types.int32(), generate


@intrinsic
def flush_subnormals(_: Any) -> Any:
    """Treat subnormals as zero in this thread, and return the mode to pass to ``restore_subnormals``.

    Distant centres and rejected rows give products that small, and x86 takes a hundred times longer for each.
    """
    return _define_mode_switch(lambda builder, mode: builder.or_(mode, _INT32(_FLUSH_SUBNORMALS)))


@intrinsic
def keep_subnormals(_: Any) -> Any:
    """Switch this thread to IEEE subnormals, and return the mode to pass to ``restore_subnormals``."""
    return _define_mode_switch(lambda builder, mode: builder.and_(mode, _INT32(~_FLUSH_SUBNORMALS)))


@intrinsic
def restore_subnormals(_: Any, mode: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _access_control_register(builder, "ldmxcsr", values[0])

    return types.none(types.int32), generate
