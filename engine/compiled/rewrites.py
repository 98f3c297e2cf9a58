"""A compiler pass over a strategy's own functions, for the places where numba would not do what Python does."""

import operator
from typing import Any

from numba import types
from numba.core import imputils, ir
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.core.ir_utils import build_definitions, get_definition, guard
from numba.core.typed_passes import type_inference_stage
from numba.extending import intrinsic

from engine.compiled.api import ADVICE, Self
from engine.compiled.code import inherited_name
from engine.compiled.functions import helper
from engine.compiled.handles import Handle


@register_pass(mutates_CFG=False, analysis_only=False)
class AsInPython(FunctionPass):
    """It types as much of the function as it can, before numba types the whole."""

    _name = "candlebus_as_in_python"

    def __init__(self) -> None:
        FunctionPass.__init__(self)

    def run_pass(self, state: Any) -> bool:
        _resolve_super(state)
        context, target = state.typingctx, state.targetctx
        known = type_inference_stage(context, target, state.func_ir, state.args, None, raise_errors=False).typemap
        for block in state.func_ir.blocks.values():
            for store in block.find_insts(ir.SetAttr):
                owner, given = known.get(store.target.name), known.get(store.value.name, types.unknown)
                if isinstance(owner, Self) and given != types.unknown:
                    state.program.check_assignment(store.attr, given, store.loc)
                elif isinstance(owner, Handle) and not isinstance(owner, Self):
                    raise TypingError(f"{ADVICE}`{store.attr}` cannot be set; amend() changes an order", store.loc)
            _allow_none(state.func_ir, block, known)
        if state.program.widened:
            raise TypingError("an attribute needs a wider type")
        state.func_ir._definitions = build_definitions(state.func_ir.blocks)
        return True


def _names(value: Any, builtin: Any) -> bool:
    return isinstance(value, ir.Global) and value.value is builtin


def _calls(function_ir: Any, value: Any, builtin: Any) -> bool:
    is_call = isinstance(value, ir.Expr) and value.op == "call"
    return is_call and _names(guard(get_definition, function_ir, value.func), builtin)


def _resolve_super(state: Any) -> None:
    """`super().method` becomes an attribute of `self`, under the name that `Code` has given it."""
    function, function_ir = state.func_id.func, state.func_ir
    if "__class__" not in function.__code__.co_freevars:
        return
    owner = function.__closure__[function.__code__.co_freevars.index("__class__")].cell_contents.__name__
    assignments = [one for block in function_ir.blocks.values() for one in block.find_insts(ir.Assign)]
    strategy = next(one.target for one in assignments if isinstance(one.value, ir.Arg) and one.value.index == 0)
    proxies = {one.target.name for one in assignments if _calls(function_ir, one.value, super)}
    for one in assignments:
        if one.target.name in proxies or _names(one.value, super):
            one.value = ir.Const(None, one.loc)
        elif isinstance(one.value, ir.Expr) and one.value.op == "getattr" and one.value.value.name in proxies:
            one.value = ir.Expr.getattr(strategy, inherited_name(owner, one.value.attr), one.loc)


def _allow_none(function_ir: Any, block: Any, known: Any) -> None:
    """numba raises on `if value`, `not value` and `value == other` when the value turns out to be None."""
    for assignment in list(block.find_insts(ir.Assign)):
        value, operands = assignment.value, []
        if _calls(function_ir, value, bool):
            function, operands = _is_true, value.args
        elif isinstance(value, ir.Expr) and value.op == "unary" and value.fn is operator.not_:
            function, operands = _is_false, [value.value]
        elif isinstance(value, ir.Expr) and value.op == "binop" and value.fn in (operator.eq, operator.ne):
            function, operands = _are_equal if value.fn is operator.eq else _differ, [value.lhs, value.rhs]
        if any(isinstance(known.get(one.name), types.Optional) for one in operands):
            name = block.scope.make_temp(assignment.loc)
            definition = ir.Assign(ir.Global(function.__name__, function, assignment.loc), name, assignment.loc)
            block.body.insert(next(place for place, one in enumerate(block.body) if one is assignment), definition)
            assignment.value = ir.Expr.call(name, operands, (), assignment.loc)


@intrinsic
def _present(context: Any, value: Any) -> Any:
    """A value that is known not to be None, with the type that says so."""
    kind = value.type if isinstance(value, types.Optional) else value
    return kind(kind), lambda context, builder, _, values: imputils.impl_ret_borrowed(context, builder, kind, values[0])


@helper
def _is_true(value: Any) -> Any:
    return value is not None and bool(_present(value))


@helper
def _is_false(value: Any) -> Any:
    return not _is_true(value)


@helper
def _are_equal(left: Any, right: Any) -> Any:
    if left is None or right is None:
        return left is None and right is None
    return _present(left) == _present(right)


@helper
def _differ(left: Any, right: Any) -> Any:
    return not _are_equal(left, right)
