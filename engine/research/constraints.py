"""Conditions such as "fast < slow". simpleeval interprets them, so a config cannot run code through one."""

import ast
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any

from simpleeval import EvalWithCompoundTypes, InvalidExpression

from engine.errors import UserError, did_you_mean

_LONGEST = 500
_WORDS = {"true": True, "false": False}
_FUNCTIONS = {"abs": abs, "min": min, "max": max}
_SYNTAX = (ast.Constant, ast.Name, ast.List, ast.Tuple, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare)
# In floats a tower of powers overflows at once, and `+` refuses text, for which `%` would mean formatting.
_OPERATORS = {ast.Pow: math.pow, ast.Mod: lambda left, right: +left % right}


def parse_constraint(text: str, names: Collection[str]) -> Callable[[Mapping[str, Any]], bool]:
    """A test of the parameters called `names`. A combination that divides by zero or overflows does not pass."""
    quoted = f"constraint {text!r:.80}"
    if len(text) > _LONGEST:
        raise UserError(f"{quoted} is longer than {_LONGEST} characters; split it")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise UserError(f"{quoted} is not a condition such as 'fast < slow'") from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and node.id not in (*names, *_WORDS, *_FUNCTIONS):
            raise UserError(f"{quoted}: there is no parameter {node.id!r}; {did_you_mean(node.id, names)}")
        known_call = isinstance(node, ast.Call) and ast.unparse(node.func) in _FUNCTIONS
        if isinstance(node, ast.expr) and not isinstance(node, _SYNTAX) and not known_call:
            raise UserError(
                f"{quoted}: {ast.unparse(node)!r:.60} is not allowed; use parameters, numbers, text, arithmetic, "
                "comparisons, in, and, or, not, abs, min and max"
            )
    evaluator = EvalWithCompoundTypes(functions=dict(_FUNCTIONS))
    evaluator.operators |= _OPERATORS

    def holds(values: Mapping[str, Any]) -> bool:
        evaluator.names = {**_WORDS, **values}
        try:
            answer = evaluator.eval(text, tree)
        except ArithmeticError:
            return False
        except (TypeError, ValueError, InvalidExpression) as error:
            raise UserError(f"{quoted} cannot be worked out: {error}") from None
        if not isinstance(answer, bool) and not isinstance(tree, ast.BoolOp):
            raise UserError(f"{quoted} gives {answer!r:.40}; it must compare, as 'fast < slow' does")
        return bool(answer)

    return holds
