"""The kernel, compiled once as a whole. `engine.core.machine_code` keeps and loads the result."""

import importlib
import pkgutil
from functools import cache, partial
from typing import Any, get_args, get_type_hints

from llvmlite import ir
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

import engine.kernel
from engine.compiled.functions import Options, helper
from engine.compiled.jit import announced, compiling, functions_of
from engine.compiled.records import type_of
from engine.core import machine_code
from engine.core.runtime import compiled_folder
from engine.kernel import bars, step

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
    return _SCALARS.get(hint) or type_of(hint)


@cache
def _signature(function: Any) -> Any:
    *arguments, result = map(_numba_type, get_type_hints(function).values())
    return result(*arguments)


def _declare(function: Any) -> None:
    """With the types of its annotations, so that it is compiled once. The kernel raises nothing."""
    inline, signature = function.__name__ not in _APART, partial(_signature, function)
    helper(function, Options(inline, raises=False, has_long_loop=function is bars.count_valid, signature=signature))


for _module in pkgutil.iter_modules(engine.kernel.__path__, "engine.kernel."):
    if _module.name != "engine.kernel.records":
        for _function in functions_of(importlib.import_module(_module.name)):
            _declare(_function)

# Other compiled code calls it by name, once it is loaded. To link it in would be to optimise all of it again.
call: Any = types.ExternalFunction(machine_code.symbols("call")[0], _signature(step.call))


def compile_kernel() -> bytes:
    """The object code, which is also written to the cache."""
    file = machine_code.file_in(compiled_folder())
    with announced("the broker"), compiling(file):
        if not (code := machine_code.read(file)):
            machine_code.write(file, code := _object_code())
    return code


@global_compiler_lock
def _object_code() -> bytes:
    context = cpu_target.target_context
    context.refresh()
    library, module = context.codegen().create_library("kernel"), context.create_module("exports")
    library.enable_object_caching()
    with context.push_code_library(library):
        for function in (step.call, bars.count_valid):
            _export(context, module, function)
    library.add_ir_module(module)
    library.finalize()
    code: bytes = library.serialize_using_object_code()[2][0]
    return code


def _export(context: Any, module: ir.Module, function: Any) -> None:
    """Our own entry points for a function of integers and addresses, since numba's work only once numba is loaded."""
    word, address = ir.IntType(64), ir.IntType(8).as_pointer()
    (c_name, python_name), typing = machine_code.symbols(function.__name__), cpu_target.typing_context
    callee = typing.resolve_value_type(function)
    signature = callee.get_call_type(typing, _signature(function).args, {})
    for_c = ir.Function(module, ir.FunctionType(word, map(context.get_value_type, signature.args)), c_name)
    for_c.attributes.add("noinline")
    builder = ir.IRBuilder(for_c.append_basic_block())
    builder.ret(context.get_function(callee, signature)(builder, for_c.args))

    for_python = ir.Function(module, ir.FunctionType(address, [address, address.as_pointer(), word]), python_name)
    builder = ir.IRBuilder(for_python.append_basic_block())
    python, arguments = context.get_python_api(builder), []
    for place, wanted in enumerate(for_c.args):
        given = builder.load(builder.gep(for_python.args[1], [word(place)]))
        arguments.append(python.long_as_longlong(given) if wanted.type == word else python.long_as_voidptr(given))
    builder.ret(python.long_from_longlong(builder.call(for_c, arguments)))
