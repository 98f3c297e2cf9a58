"""The kernel, compiled once as a whole. Python and other compiled code both enter it by `engine.kernel.step.call`."""

import importlib
import pkgutil
from typing import Any, get_args, get_type_hints

import llvmlite.binding
from numba import types
from numba.core import compiler, typing
from numba.extending import lower_builtin

import engine.kernel
from engine.compiled.jit import compile_cached, functions_of
from engine.compiled.records import RecordType, pointer_at
from engine.kernel import state, step

_SYMBOL = "candlebus_kernel"
_SCALARS = {float: types.float64, Any: types.float64, int: types.int64, bool: types.boolean, type(None): types.none}


def _numba_type(hint: Any) -> Any:
    if get_args(hint):
        return types.Tuple.from_types([_numba_type(one) for one in get_args(hint)])
    return _SCALARS.get(hint) or RecordType(hint)


def _declare(function: Any) -> None:
    """Let compiled code call a kernel function, with the types of its annotations.

    numba's own way optimises a function again inside each of its callers, which takes five times as long. Here all go
    into the caller's library as they are, and that is optimised once.
    """
    *arguments, result = map(_numba_type, get_type_hints(function).values())
    signature = result(*arguments)
    template = type(function.__name__, (typing.templates.ConcreteTemplate,), {"key": function, "cases": [signature]})
    typing.templates.infer_global(function, types.Function(template))

    @lower_builtin(function, *arguments)
    def lower(context: Any, builder: Any, _: Any, values: Any) -> Any:
        library = context.active_code_library
        included = vars(library).setdefault("kernel_functions", {})
        if function not in included:
            flags: Any = compiler.Flags()
            flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
            flags.error_model = "numpy"
            included[function] = compiler.compile_extra(
                context.typing_context, context, function, tuple(arguments), result, flags, {}, library
            ).fndesc
        # The kernel raises nothing, so there is no status to check.
        return context.call_internal_no_propagate(builder, included[function], signature, values)[1]


for _module in pkgutil.iter_modules(engine.kernel.__path__, "engine.kernel."):
    if _module.name != "engine.kernel.records":
        for _function in functions_of(importlib.import_module(_module.name)):
            if _function is not step.call:
                _declare(_function)

STATE = RecordType(state.State)
_ARGUMENTS = (STATE, types.int64, types.int64, types.int64)
_compiled = compile_cached(step.call, _ARGUMENTS, "kernel", "the broker")

call_at = _compiled.entry_point  # for Python; it takes the state's address
states_at = pointer_at(state.State)

# Other compiled code calls it by name. To link it in would be to optimise all of it again.
llvmlite.binding.add_symbol(
    _SYMBOL, _compiled.library.get_pointer_to_function(_compiled.fndesc.llvm_cfunc_wrapper_name)
)
call: Any = types.ExternalFunction(_SYMBOL, types.int64(*_ARGUMENTS))
