"""Conditions such as "fast < slow". They are parsed and interpreted, so a config cannot run code through one."""

import ast
import math
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any

from engine.errors import UserError, did_you_mean

Values = Mapping[str, Any]
Term = Callable[[Values], Any]

_LONGEST = 500
_WORDS = {"true": True, "false": False}
_FUNCTIONS: dict[str, Callable[..., Any]] = {"abs": abs, "min": min, "max": max}
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def parse_constraint(text: str, names: Collection[str]) -> Term:
    """A test of the parameters called `names`. A combination that divides by zero or overflows does not pass."""
    try:
        if len(text) > _LONGEST:
            raise UserError(f"it is longer than {_LONGEST} characters; split it")
        term = _term(ast.parse(text.strip(), mode="eval").body, names)
    except UserError as error:
        raise UserError(f"constraint {text!r:.80}: {error}") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise UserError(f"constraint {text!r:.80} is not a condition such as 'fast < slow'") from None

    def holds(values: Values) -> bool:
        try:
            answer = term(values)
        except ArithmeticError:
            return False
        except (TypeError, ValueError) as error:
            raise UserError(f"constraint {text!r:.80} cannot be worked out: {error}") from None
        if not isinstance(answer, bool):
            raise UserError(f"constraint {text!r:.80} gives {answer!r:.40}; it must compare, as 'fast < slow' does")
        return answer

    return holds


def _term(node: ast.expr, names: Collection[str]) -> Term:
    def terms(*nodes: ast.expr) -> list[Term]:
        return [_term(one, names) for one in nodes]

    match node:
        case ast.Constant(value):
            return lambda values: value
        case ast.Name() | ast.Attribute() if (name := ast.unparse(node)) in names:
            return operator.itemgetter(name)
        case ast.Name(word) if word in _WORDS:
            return lambda values: _WORDS[word]
        case ast.Name(word):
            raise UserError(f"there is no parameter {word!r}; {did_you_mean(word, names)}")
        case ast.List(items) | ast.Tuple(items):
            return _applied(lambda *items: items, terms(*items))
        case ast.UnaryOp(ast.Not(), operand):
            return _applied(operator.not_, terms(operand))
        case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
            return _on_numbers(_ARITHMETIC[type(sign)], terms(operand))
        case ast.BinOp(left, sign, right) if type(sign) in _ARITHMETIC:
            return _on_numbers(_ARITHMETIC[type(sign)], terms(left, right))
        case ast.Call(ast.Name(function), arguments, []) if function in _FUNCTIONS:
            return _on_numbers(_FUNCTIONS[function], terms(*arguments))
        case ast.BoolOp(joiner, operands):
            join, parts = all if isinstance(joiner, ast.And) else any, terms(*operands)
            return lambda values: join(part(values) for part in parts)
        case ast.Compare(left, signs, rights) if all(type(sign) in _COMPARISONS for sign in signs):
            sides = terms(left, *rights)
            links = [_applied(_COMPARISONS[type(sign)], sides[at : at + 2]) for at, sign in enumerate(signs)]
            return lambda values: all(link(values) for link in links)
    raise UserError(
        f"{ast.unparse(node)!r:.60} is not allowed; use parameters, numbers, text, arithmetic, comparisons, "
        "in, and, or, not, abs, min and max"
    )


def _applied(function: Callable[..., Any], operands: list[Term]) -> Term:
    return lambda values: function(*(operand(values) for operand in operands))


def _on_numbers(function: Callable[..., Any], operands: list[Term]) -> Term:
    def checked(*numbers: Any) -> Any:
        for number in numbers:
            if not isinstance(number, int | float):
                raise TypeError(f"{number!r:.40} is not a number")
        return function(*numbers)

    return _applied(checked, operands)
