"""Sixteen numbers at once, as a numba type.

LLVM does not vectorize the unpacking of blocks by itself, nor a float sum without fast-math, which
may drop a NaN. So the kernels spell out their vectors, and LLVM fits those to the processor. The
arithmetic is plain IEEE, with nothing fused or reordered.

Lanes take `+ - * & | << >>`, with lanes of the same type or one number on the right.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from ggufscope.values.fast import LANES, TILE

Lanes = Any
Pointer = Any
_I8, _I16, _I32 = (ir.IntType(bits) for bits in (8, 16, 32))


class _LanesType(types.Type):
    def __init__(self, number: Any) -> None:
        self.number = number
        super().__init__(f"lanes of {number}")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _vector(manager.lookup(kind.number).get_value_type()))


INTEGERS, FLOATS, DOUBLES = map(_LanesType, (types.int32, types.float32, types.float64))


def _vector(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def _constant(number: int) -> Any:
    return ir.Constant(_vector(_I32), [number] * LANES)


def _repeated(builder: Any, number: Any) -> Any:
    first = builder.insert_element(_vector(number.type)(ir.Undefined), number, _I32(0))
    return builder.shuffle_vector(first, first, _constant(0))


def instruction(result: Any) -> Callable[[Callable[..., Any]], Any]:
    """Makes a function that emits LLVM code callable from a kernel.

    `result` is the type that it gives, or a function of the first argument's type.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            value = emit(builder, *arguments)
            return context.get_dummy_value() if value is None else value

        def typed(*kinds: Any) -> Any:
            kinds = tuple(map(types.unliteral, kinds))
            return (result if isinstance(result, types.Type) else result(kinds[0]))(*kinds), lower

        by_arity = (
            lambda context: typed(),
            lambda context, a: typed(a),
            lambda context, a, b: typed(a, b),
            lambda context, a, b, c: typed(a, b, c),
            lambda context, a, b, c, d: typed(a, b, c, d),
        )
        typer = by_arity[emit.__code__.co_argcount - 1]
        typer.__name__ = emit.__name__
        return intrinsic(typer)

    return define


def _same(kind: Any) -> Any:
    return kind


def _define_operator(function: Any, on_integers: str, on_floats: str = "") -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: left if isinstance(left, _LanesType) else None

    @lower_builtin(function, _LanesType, types.Any)
    def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (kind, other), (left, right) = signature.args, arguments
        if other != kind:
            right = _repeated(builder, context.cast(builder, right, other, kind.number))
        return getattr(builder, on_integers if kind == INTEGERS else on_floats)(left, right)


_define_operator(operator.add, "add", "fadd")
_define_operator(operator.sub, "sub", "fsub")
_define_operator(operator.mul, "mul", "fmul")
_define_operator(operator.and_, "and_")
_define_operator(operator.or_, "or_")
_define_operator(operator.lshift, "shl")
_define_operator(operator.rshift, "lshr")


# Memory. `at` counts in the pointer's own items. Nothing need be aligned, and nothing is checked.


def _load(builder: Any, pointer: Any, at: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(pointer, [at]), kind.as_pointer()), align=1)


@instruction(lambda array: types.CPointer(array.dtype))
def pointer_to(builder: Any, array: Any, at: Any) -> Any:
    """Into a flat array, which the caller must keep alive."""
    data = builder.extract_value(array, 4)  # after meminfo, parent, nitems and itemsize
    return builder.gep(data, [at])


@instruction(types.CPointer(types.float32))
def new_tile(builder: Any) -> Any:
    """Room for TILE values, on the stack."""
    with builder.goto_entry_block():
        room = builder.alloca(ir.FloatType(), TILE)
    room.align = 64
    return room


@instruction(INTEGERS)
def unsigned_bytes(builder: Any, pointer: Any, at: Any) -> Any:
    return builder.zext(_load(builder, pointer, at, _vector(_I8)), _vector(_I32))


@instruction(INTEGERS)
def signed_bytes(builder: Any, pointer: Any, at: Any) -> Any:
    return builder.sext(_load(builder, pointer, at, _vector(_I8)), _vector(_I32))


@instruction(INTEGERS)
def words(builder: Any, pointer: Any, at: Any) -> Any:
    return builder.zext(_load(builder, pointer, at, _vector(_I16)), _vector(_I32))


@instruction(types.int32)
def word(builder: Any, pointer: Any, at: Any) -> Any:
    """One unsigned 16-bit number."""
    return builder.zext(_load(builder, pointer, at, _I16), _I32)


@instruction(FLOATS)
def floats(builder: Any, pointer: Any, at: Any) -> Any:
    return _load(builder, pointer, at, _vector(ir.FloatType()))


@instruction(types.none)
def store(builder: Any, pointer: Any, at: Any, lanes: Any) -> None:
    place = builder.bitcast(builder.gep(pointer, [at]), lanes.type.as_pointer())
    builder.store(lanes, place, align=1)


@instruction(types.none)
def call(builder: Any, address: Any, source: Any, target: Any, count: Any) -> None:
    """Runs the decoder at that address, so that a reduction is compiled once for all types."""
    kind = ir.FunctionType(ir.VoidType(), [source.type, target.type, count.type])
    builder.call(builder.inttoptr(address, kind.as_pointer()), [source, target, count])


# Making and converting.


@instruction(_LanesType)
def repeat(builder: Any, number: Any) -> Any:
    """Of an int32, a float32 or a float64."""
    return _repeated(builder, number)


@instruction(INTEGERS)
def bits_of(builder: Any, number: Any) -> Any:
    """The low 16 bits of an int32, one in each lane."""
    places = ir.Constant(_vector(_I32), list(range(LANES)))
    return builder.and_(builder.lshr(_repeated(builder, number), places), _constant(1))


@instruction(FLOATS)
def to_float(builder: Any, integers: Any) -> Any:
    return builder.sitofp(integers, _vector(ir.FloatType()))


@instruction(DOUBLES)
def to_double(builder: Any, lanes: Any) -> Any:
    return builder.fpext(lanes, _vector(ir.DoubleType()))


@instruction(FLOATS)
def from_bits(builder: Any, integers: Any) -> Any:
    return builder.bitcast(integers, _vector(ir.FloatType()))


@instruction(FLOATS)
def from_half(builder: Any, bits: Any) -> Any:
    """F16 bit patterns. LLVM's own conversion needs an instruction that some processors lack."""
    as_floats = _vector(ir.FloatType())
    # numba keys its cache by these features, so such code never meets another processor.
    if "+f16c" in cpu_target.target_context.codegen().magic_tuple()[2].split(","):
        halves = builder.bitcast(builder.trunc(bits, _vector(_I16)), _vector(ir.HalfType()))
        return builder.fpext(halves, as_floats)
    size = builder.and_(bits, _constant(0x7FFF))
    moved = builder.shl(size, _constant(13))
    normal = builder.add(moved, _constant((127 - 15) << 23))
    non_finite = builder.or_(moved, _constant(0xFF << 23))
    subnormal = builder.fmul(builder.sitofp(size, as_floats), as_floats([2.0**-24] * LANES))
    wide = builder.select(builder.icmp_signed(">=", size, _constant(0x7C00)), non_finite, normal)
    is_subnormal = builder.icmp_signed("<", size, _constant(0x400))
    wide = builder.select(is_subnormal, builder.bitcast(subnormal, wide.type), wide)
    sign = builder.shl(builder.xor(bits, size), _constant(16))
    return builder.bitcast(builder.or_(wide, sign), as_floats)


@instruction(_same)
def pick(builder: Any, table: Any, indexes: Any) -> Any:
    """`table[indexes]`. LLVM knows this pattern as one shuffle."""
    picked = table
    for number in map(_I32, range(LANES)):
        item = builder.extract_element(table, builder.extract_element(indexes, number))
        picked = builder.insert_element(picked, item, number)
    return picked


@instruction(lambda lanes: lanes.number)
def lane(builder: Any, lanes: Any, index: Any) -> Any:
    return builder.extract_element(lanes, index)


# Comparing. A NaN on the right is passed over, so a kernel must notice it in a sum.


def _holds(builder: Any, relation: str, left: Any, right: Any) -> Any:
    compare = builder.icmp_signed if left.type.element == _I32 else builder.fcmp_ordered
    return compare(relation, left, right)


@instruction(_same)
def larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_holds(builder, ">", right, left), right, left)


@instruction(_same)
def smaller(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(_holds(builder, "<", right, left), right, left)


@instruction(INTEGERS)
def equal(builder: Any, left: Any, right: Any) -> Any:
    """1 or 0."""
    return builder.zext(_holds(builder, "==", left, right), _vector(_I32))


@instruction(FLOATS)
def magnitude(builder: Any, lanes: Any) -> Any:
    bits = builder.bitcast(lanes, _vector(_I32))
    return builder.bitcast(builder.and_(bits, _constant(2**31 - 1)), lanes.type)


# From sixteen numbers to one.


def _folded(builder: Any, lanes: Any, combine: Callable[[Any, Any], Any]) -> Any:
    for distance in (8, 4, 2, 1):
        partners = ir.Constant(_vector(_I32), [index ^ distance for index in range(LANES)])
        lanes = combine(lanes, builder.shuffle_vector(lanes, lanes, partners))
    return builder.extract_element(lanes, _I32(0))


@instruction(lambda lanes: lanes.number)
def total(builder: Any, lanes: Any) -> Any:
    return _folded(builder, lanes, builder.add if lanes.type.element == _I32 else builder.fadd)


@instruction(lambda lanes: lanes.number)
def largest(builder: Any, lanes: Any) -> Any:
    return _folded(builder, lanes, lambda a, b: builder.select(_holds(builder, ">", a, b), a, b))
