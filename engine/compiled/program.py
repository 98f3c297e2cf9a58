"""Compiles a strategy's class, and works out the types of its attributes.

Attributes are data, so every instance with the same code and types shares one compilation.
"""

import hashlib
import inspect
import itertools
import json
import sys
import warnings
from collections.abc import Mapping
from contextlib import suppress
from types import CellType, FunctionType, ModuleType
from typing import Any

import numba
from numba import types
from numba.core import cgutils, inline_closurecall
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.errors import NumbaWarning, TypingError
from numba.core.registry import cpu_target
from numba.core.typing.templates import AttributeTemplate
from numba.core.untyped_passes import LiteralPropagationSubPipelinePass
from numba.extending import (
    infer_getattr,
    intrinsic,
    lower_getattr,
    lower_setattr,
    overload_attribute,
    overload_method,
)

from engine.compiled import api, handles, rewrites, times
from engine.compiled.code import Code, bytecode, is_users, outside_values
from engine.compiled.failures import explained
from engine.compiled.functions import Options, helper, method
from engine.compiled.handles import RUN
from engine.compiled.jit import announced, compile_cached, functions_of, source_digest
from engine.core import loop
from engine.core.runtime import compiled_folder

HOOKS = {"on_bar": api.Bar(), "on_bars": api.BARS, "on_fill": api.Fill(), "on_reject": api.Rejection()}
# What an attribute may turn out to hold, if it starts as None or as a narrower number.
_HELD = {
    str(kind): kind
    for plain in (types.boolean, types.int64, types.float64, types.unicode_type, api.Order(), api.Bar(), times.Time())
    for kind in (plain, types.Optional(plain))
}
_ATTEMPTS = itertools.count()

for _function in functions_of(loop):
    helper(_function, Options(inline=False))


class Program:
    """`entry(run, fields, due, last)` trades through step `last`, and gives the attributes' new values."""

    def __init__(self, code: Code, fields: Mapping[str, Any], refused: Mapping[str, str], has_periods: bool, key: str):
        self.code, self.fields, self.refused = code, dict(fields), refused
        self.key = key
        self._notes = compiled_folder() / f"{key}.json"
        with suppress(OSError, ValueError):
            self.fields |= {name: _HELD[held] for name, held in json.loads(self._notes.read_text()).items()}
        self._failure: Exception | None = None
        self.widened: dict[str, Any] = {}
        with warnings.catch_warnings(action="ignore", category=NumbaWarning), announced(code.kind.__name__):
            while not self._compile(has_periods):
                self.fields |= self.widened
        if self.fields != fields:
            with suppress(OSError):
                self._notes.write_text(
                    json.dumps(
                        {name: str(self.fields[name]) for name, held in fields.items() if held != self.fields[name]}
                    )
                )

    def _compile(self, has_periods: bool) -> bool:
        """False if an attribute has to hold more than its type so far can."""
        self._failure, self.widened = None, {}
        kind = self._self_type()
        names = {"new_self": _new_self(kind), "fields_of": _fields_of(self._layout), "HAS_PERIODS": has_periods}
        entry = FunctionType(_entry.__code__, _entry.__globals__ | names)
        signature = (RUN, self._layout, types.int64[::1], types.int64)
        name = self.code.kind.__name__
        try:
            self.entry = compile_cached(entry, signature, self.key, name, _nrt=True, nogil=True).entry_point
        except Exception as error:
            # A hook that fails for want of an attribute's type may be saved by another that sets it.
            for hook, argument in () if self.widened else HOOKS.items():
                with suppress(Exception):
                    context = cpu_target.typing_context
                    context.resolve_function_type(context.resolve_getattr(kind, hook), (argument,), {})
            if not self.widened:
                raise explained(self._failure or error, self.code, self.refused) from None
            return False
        return True

    def _self_type(self) -> Any:
        program, fields = self, dict(self.fields)
        owner: Any = type(f"Strategy_{self.key[-16:]}_{next(_ATTEMPTS)}", (api.Self,), {})
        self._layout = types.Tuple([types.int64, *fields.values()])
        self._copies: dict[int, Any] = {}

        class Pipeline(CompilerBase):
            def define_pipelines(self) -> list[Any]:
                manager = DefaultPassBuilder.define_nopython_pipeline(self.state)
                manager.add_pass_after(rewrites.AsInPython, LiteralPropagationSubPipelinePass)
                manager.finalize()
                self.state.program = program
                return [manager]

            def compile_extra(self, function: Any) -> Any:
                # numba's shortcut for np.array([... for ...]) knows only its own iterators.
                before, inline_closurecall.enable_inline_arraycall = inline_closurecall.enable_inline_arraycall, False
                try:
                    return super().compile_extra(function)
                except Exception as error:
                    error.function = function  # type: ignore[attr-defined]
                    program._failure = program._failure or error  # the innermost comes first
                    raise
                finally:
                    inline_closurecall.enable_inline_arraycall = before

        self._options = {
            "pipeline_class": Pipeline,
            "boundscheck": True,
            "error_model": "python",
            "no_cfunc_wrapper": True,
        }

        own = fields.keys() | self.refused.keys() | self.code.members.keys()
        inherited = (api.READS.keys() | api.METHODS.keys()) - own

        @infer_getattr
        class Attributes(AttributeTemplate):
            key = owner

            def generic_resolve(self, kind: Any, name: str) -> Any:
                return self.context.resolve_getattr(api.Base(), name) if name in inherited else fields.get(name)

        for place, name in enumerate(fields, 1):
            _lower_field(owner, self._layout, name, place)
        for name in self.code.names.union(self.code.members) - fields.keys() - self.refused.keys():
            member = self.code.members.get(name)
            if member:
                is_property = isinstance(member, property)
                options = self._options | {"forceinline": name == "on_bar"}
                register = overload_attribute if is_property else overload_method
                register(owner, name, jit_options=options, strict=False)(
                    _chooser_of(self._copy(member.fget if is_property else member))
                )
            elif name in api.READS:
                _lower_read(owner, name)
            elif name == "log":
                method(owner, name)(api.log_method(self.code.keywords))
        return owner()

    def _copy(self, function: Any) -> Any:
        """The function, with compiled twins of the user's functions that it calls."""
        outside = dict(outside_values(function))
        cells = tuple(CellType(outside.get(name)) for name in function.__code__.co_freevars)
        copy = FunctionType(function.__code__, dict(function.__globals__), None, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__qualname__ = function.__kwdefaults__, function.__qualname__
        self._copies[id(function)] = numba.njit(**self._options)(copy)
        names = bytecode(function.__code__)[1]
        for name, value in outside.items():
            if name in function.__code__.co_freevars:
                cells[function.__code__.co_freevars.index(name)].cell_contents = self._twin(value, names)
            else:
                copy.__globals__[name] = self._twin(value, names)
        return copy

    def _twin(self, value: Any, names: set[str], depth: int = 0) -> Any:
        value = value.__func__ if isinstance(value, staticmethod) else value
        if isinstance(value, FunctionType) and is_users(value):
            if id(value) not in self._copies:
                self._copy(value)
            return self._copies[id(value)]
        if isinstance(value, ModuleType | type) and is_users(value) and depth < 4:
            twin = ModuleType(value.__name__)
            for name in names:
                if hasattr(value, name):
                    setattr(twin, name, self._twin(inspect.getattr_static(value, name), names, depth + 1))
            return twin
        return value

    def check_assignment(self, name: str, given: Any, where: Any) -> None:
        """numba would cut a float down to an attribute that started as 0."""
        held = self.widened.get(name, self.fields.get(name))
        if isinstance(given, types.Array) and not given.mutable:
            raise TypingError(f"{api.ADVICE}self.{name} cannot keep a view of the bars; give it a .copy()", where)
        if held is None or given == held:
            return
        context = cpu_target.typing_context
        both = context.unify_pairs(held, _plain(given))
        if both == held or (isinstance(held, types.Array) and context.can_convert(given, held)):
            return
        if str(both) not in _HELD:
            shown = "None" if held == types.none else held
            raise TypingError(f"{api.ADVICE}self.{name} starts as {shown}, so it cannot hold this {given}", where)
        self.widened[name] = both


def _plain(kind: Any) -> Any:
    """As Python would hold it."""
    if isinstance(kind, types.Optional):
        return types.Optional(_plain(kind.type))
    kind = types.unliteral(kind)
    return types.int64 if isinstance(kind, types.Integer) else types.float64 if isinstance(kind, types.Float) else kind


def _chooser_of(function: Any) -> Any:
    def choose(*arguments: Any, **keywords: Any) -> Any:
        return function

    choose.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    return choose


def _field_address(context: Any, builder: Any, layout: Any, strategy: Any, place: int) -> Any:
    fields = builder.inttoptr(builder.extract_value(strategy, 1), context.get_value_type(layout).as_pointer())
    return cgutils.gep_inbounds(builder, fields, 0, place)


def _lower_read(owner: Any, name: str) -> None:
    @lower_getattr(owner, name)
    def get(context: Any, builder: Any, kind: Any, strategy: Any) -> Any:
        return context.get_getattr(api.Base(), name)(context, builder, api.Base(), strategy, name)


def _lower_field(owner: Any, layout: Any, name: str, place: int) -> None:
    @lower_getattr(owner, name)
    def get(context: Any, builder: Any, kind: Any, strategy: Any) -> Any:
        value = builder.load(_field_address(context, builder, layout, strategy, place))
        context.nrt.incref(builder, layout[place], value)
        return value

    @lower_setattr(owner, name)
    def store(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _field_address(context, builder, layout, values[0], place)
        old = builder.load(address)
        context.nrt.incref(builder, layout[place], values[1])
        builder.store(values[1], address)
        context.nrt.decref(builder, layout[place], old)


def _new_self(kind: Any) -> Any:
    """The attributes live on the stack of `_entry`."""

    def typer(context: Any, run: Any, fields: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            context.nrt.incref(builder, fields, values[1])
            address = builder.ptrtoint(cgutils.alloca_once_value(builder, values[1]), cgutils.intp_t)
            return cgutils.make_anonymous_struct(builder, [values[0], address, address.type(0)])

        return kind(run, fields), lower

    return intrinsic(typer)


def _fields_of(layout: Any) -> Any:
    def typer(context: Any, strategy: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = builder.extract_value(values[0], 1)
            return builder.load(builder.inttoptr(address, context.get_value_type(layout).as_pointer()))

        return layout(strategy), lower

    return intrinsic(typer)


# Each program compiles `_entry` with its own values of these.
new_self: Any = None
fields_of: Any = None
HAS_PERIODS = False
ONLY_DELIVER = -2  # as `last`


def _entry(run: Any, fields: Any, due: Any, last: int) -> Any:
    strategy = new_self(run, fields)
    if last == ONLY_DELIVER:
        loop.deliver(strategy, run, run)
    elif HAS_PERIODS:
        loop.trade_periods(strategy, run, run, due, last)
    else:
        loop.trade_bars(strategy, run, run, last)
    return fields_of(strategy)


_programs: dict[str, Program] = {}


def program_for(code: Code, fields: Mapping[str, Any], refused: Mapping[str, str], has_periods: bool) -> Program:
    """`fields` are the attributes' types, and `refused` says why each other attribute that the code names is none."""
    sources = source_digest(api, handles, rewrites, times, loop, sys.modules[__name__])
    facts = (sources, code.digest, [(name, str(kind)) for name, kind in fields.items()], sorted(refused), has_periods)
    key = f"strategy-{hashlib.sha256(repr(facts).encode(errors='backslashreplace')).hexdigest()[:24]}"
    if key not in _programs:
        _programs[key] = Program(code, fields, refused, has_periods, key)
    return _programs[key]
