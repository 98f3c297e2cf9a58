"""The kernel, compiled once as a whole. Python and other compiled code both enter it by `engine.kernel.step.call`."""

import importlib
import pkgutil
from functools import cache
from typing import Any, get_args, get_type_hints

import llvmlite.binding
from numba import types

import engine.kernel
from engine.compiled.functions import Options, helper
from engine.compiled.jit import compile_cached, functions_of
from engine.compiled.records import RecordType, pointer_at
from engine.kernel import state, step

_SYMBOL = "candlebus_kernel"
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
