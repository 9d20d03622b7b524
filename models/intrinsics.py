"""numba intrinsics for CPU instructions that numba does not expose."""

from typing import TYPE_CHECKING, Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

CACHE_LINE_BYTES = 64


def _emit_element_address(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, arguments[0]).data, arguments[1:]
    )


def _emit_prefetch(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
    emit_prefetch(builder, _emit_element_address(context, builder, signature, arguments))


def emit_prefetch(builder: ir.IRBuilder, pointer: ir.Value) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    flag_type = ir.IntType(32)
    function_type = ir.FunctionType(ir.VoidType(), [address.type, flag_type, flag_type, flag_type])
    function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
    # The flags of llvm.prefetch: read access (0), maximum locality (3), data cache (1).
    builder.call(function, [address, flag_type(0), flag_type(3), flag_type(1)])


def _emit_byte_pair_load(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
    address = _emit_element_address(context, builder, signature, arguments)
    return builder.load(builder.bitcast(address, ir.IntType(16).as_pointer()), align=1)


if TYPE_CHECKING:

    def popcount(word: Any) -> int: ...

    def prefetch(array: NDArray[Any], index: int) -> None: ...

    def load_byte_pair(array: NDArray[Any], index: Any) -> int: ...

else:

    @intrinsic
    def popcount(_context: Any, word: Any) -> Any:
        return word(word), lambda _context, builder, _signature, arguments: builder.ctpop(arguments[0])

    @intrinsic
    def prefetch(_context: Any, array: Any, index: Any) -> Any:
        """Prefetch the element at flat `index` of `array`. An out-of-range `index` is harmless."""
        return types.void(array, types.intp), _emit_prefetch

    @intrinsic
    def load_byte_pair(_context: Any, array: Any, index: Any) -> Any:
        """Load the bytes at flat `index` and `index` + 1 of `array` as a little-endian uint16."""
        return types.uint16(array, types.uint64), _emit_byte_pair_load
