"""The kernel, compiled once as a whole. Python and other compiled code both enter it by `engine.kernel.step.call`."""

import importlib
import pkgutil
from functools import cache
from typing import Any, get_args, get_type_hints

from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

import engine.kernel
from engine.compiled.functions import Options, helper
from engine.compiled.jit import announced, compiling, functions_of
from engine.compiled.records import RecordType
from engine.core import machine_code
from engine.core.runtime import compiled_folder
from engine.kernel import state, step

_SCALARS = {float: types.float64, Any: types.float64, int: types.int64, bool: types.boolean, type(None): types.none}
# These are rare or have many callers, so they stay functions. The rest are inlined.
_APART = """
    _add_legs _attach_legs _become_limit _cancel _cancel_group _check_legs _delay _delay_trail _delist _end_session
    _fire _follow_leg _gather_resting _has_open_sales _manage _merge_siblings _only_reduces _quiet_bars _reprice
    _scale_basket _test_margin_together _try_path _walk _walk_together _what_can_trade _worse_path advance apply_events
    cancel_all cost_to_reserve end execute exit_order follow_plan force_all force_exit match_close move_trailing_stops
    pay_interest refile_trail review_skipped round_down undo_trial yearly_interest
""".split()  # noqa: SIM905


def _numba_type(hint: Any) -> Any:
    if get_args(hint):
        return types.Tuple.from_types([_numba_type(one) for one in get_args(hint)])
    return _SCALARS.get(hint) or RecordType(hint)


def _declare(function: Any) -> None:
    """With the types of its annotations, so that it is compiled once. The kernel raises nothing."""

    @cache
    def signature() -> Any:
        *arguments, result = map(_numba_type, get_type_hints(function).values())
        return result(*arguments)

    helper(function, Options(function.__name__ not in _APART, raises=False, signature=signature))


for _module in pkgutil.iter_modules(engine.kernel.__path__, "engine.kernel."):
    if _module.name != "engine.kernel.records":
        for _function in functions_of(importlib.import_module(_module.name)):
            _declare(_function)

_CALL = types.int64(RecordType(state.State), types.int64, types.int64, types.int64)
# Other compiled code calls it by name, once it is loaded. To link it in would be to optimise all of it again.
call: Any = types.ExternalFunction(machine_code.FOR_C, _CALL)


def compile_kernel() -> bytes:
    """The object code, which is also written to the cache."""
    file = machine_code.file_in(compiled_folder())
    with announced("the broker"), compiling(file):
        if not (code := machine_code.read(file)):
            machine_code.write(file, code := _object_code())
    return code


@global_compiler_lock
def _object_code() -> bytes:
    """Our own entry points, since numba's need numba to be loaded."""
    context = cpu_target.target_context
    context.refresh()
    library = context.codegen().create_library("kernel")
    library.enable_object_caching()
    module, word, address = context.create_module("entries"), ir.IntType(64), ir.IntType(8).as_pointer()

    for_c = ir.Function(module, ir.FunctionType(word, [address, word, word, word]), machine_code.FOR_C)
    for_c.attributes.add("noinline")
    builder = ir.IRBuilder(for_c.append_basic_block())
    function = cpu_target.typing_context.resolve_value_type(step.call)
    signature = function.get_call_type(cpu_target.typing_context, _CALL.args, {})
    with context.push_code_library(library):
        builder.ret(context.get_function(function, signature)(builder, for_c.args))

    fastcall = ir.FunctionType(address, [address, address.as_pointer(), word])
    builder = ir.IRBuilder(ir.Function(module, fastcall, machine_code.FOR_PYTHON).append_basic_block())
    python = context.get_python_api(builder)
    first, *others = (builder.load(builder.gep(builder.function.args[1], [word(place)])) for place in range(4))
    outcome = builder.call(for_c, [python.long_as_voidptr(first), *map(python.long_as_longlong, others)])
    builder.ret(python.long_from_longlong(outcome))

    library.add_ir_module(module)
    library.finalize()
    code: bytes = library.serialize_using_object_code()[2][0]
    return code
