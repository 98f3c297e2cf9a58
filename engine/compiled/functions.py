"""Makes Python functions callable from compiled code, as numba's `overload` does, in a fraction of its time.

numba optimises each function, and again inside each of its callers. Here a function is only translated, and goes with
all that it calls into the library of its outermost caller, which is optimised once. Such a function has no numba
environment, so it cannot print, or hand an object to Python.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import compiler, imputils
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.core.typing import templates
from numba.extending import infer_getattr, lower_builtin, lower_getattr

Chooser = Callable[..., Any]  # from the types of a call's arguments to the function for them, or None


@dataclass(frozen=True)
class Options:
    inline: bool = True
    raises: bool = True  # and may count references
    has_long_loop: bool = False
    signature: Callable[[], Any] | None = None  # the only one, to which all arguments are cast


_USUAL = Options()


@dataclass(eq=False)
class _Translation:
    options: Options
    modules: list[Any] = field(default_factory=list)
    libraries: list[Any] = field(default_factory=list)  # numba's own, which it calls
    callees: list["_Translation"] = field(default_factory=list)
    result: Any = None

    def include_in(self, library: Any) -> None:
        included = vars(library).setdefault("translations", [])
        if self in included:
            return
        included.append(self)
        if "add_ir_module" not in vars(library):  # or it stands in for another translation's
            library.finalize = partial(_finalize, library)
            for callee in self.callees:
                callee.include_in(library)
            for module in self.modules:
                library.add_ir_module(module)
            for other in self.libraries:
                library.add_linking_library(other)

    def lower(self, context: Any, builder: Any, signature: Any, values: Any) -> Any:
        self.include_in(context.active_code_library)
        status, value = context.call_internal_no_propagate(builder, self.result.fndesc, self.result.signature, values)
        if self.options.raises:
            with builder.if_then(status.is_error, likely=False):
                context.call_conv.return_status_propagate(builder, status)
        return imputils.fix_returning_optional(context, builder, self.result.signature, status, value)


def _finalize(library: Any) -> None:
    """A function that only its own library can call is dropped once it is inlined, and not compiled by itself too."""
    for translation in library.translations:
        function = library.get_function(translation.result.fndesc.mangled_name)
        function.linkage = "internal"
        if not translation.options.inline:
            function.add_function_attribute("noinline")
    del library.finalize
    library.finalize()


def _keep_loops_rolled(function: ir.Function) -> None:
    """Ours mostly run for one symbol or a few, so an unrolled or vectorised loop would never repay its start."""
    module, earlier, hints = function.module, set(), {}
    for block in function.blocks:
        earlier.add(block)
        for start in earlier.intersection(one for one in block.terminator.operands if isinstance(one, ir.Block)):
            if start not in hints:
                hints[start] = hint = ir.MDValue(module, [], name=str(len(module.metadata)))
                hint.operands = (hint, module.add_metadata(["llvm.loop.disable_nonforced"]))
            block.terminator.set_metadata("llvm.loop", hints[start])


@cache
def _translate(function: Any, arguments: tuple[Any, ...], options: Options, result: Any = None) -> _Translation:
    translation, context = _Translation(options), cpu_target.target_context
    library = context.codegen().create_library(function.__qualname__)
    library.add_ir_module, library.add_linking_library = translation.modules.append, translation.libraries.append
    library.translations = translation.callees
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.error_model, flags.forceinline, flags.nrt = "numpy", options.inline, options.raises
    typing_context = cpu_target.typing_context
    translation.result = compiler.compile_extra(
        typing_context, context, function, arguments, result, flags, {}, library
    )
    if not options.has_long_loop:
        _keep_loops_rolled(translation.modules[0].get_global(translation.result.fndesc.mangled_name))
    return translation


def _template(target: Any, choose: Chooser, options: Options, literals: bool = False) -> Any:
    translations: dict[Any, _Translation] = {}
    remembered = cache(choose)  # a chooser may make a new function each time

    class Template(templates.AbstractTemplate):
        key = target
        prefer_literal = literals

        def generic(self, arguments: Any, keywords: Any) -> Any:
            if options.signature:
                return options.signature()
            function = remembered(*arguments, **keywords)
            if function is None:
                return None
            parameters = inspect.signature(function)
            try:
                bound = parameters.bind(*arguments, **keywords).arguments
            except TypeError as error:
                raise TypingError(str(error)) from None
            given = tuple(bound.get(name, types.Omitted(one.default)) for name, one in parameters.parameters.items())
            given = given if literals else tuple(map(types.unliteral, given))
            translation = translations[given] = _translate(function, given, options)
            return translation.result.signature.replace(pysig=parameters)

        def get_impl_key(self, signature: Any) -> Any:
            return lower

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        translation = translations.get(signature.args) or _translate(
            target, signature.args, options, signature.return_type
        )
        return translation.lower(context, builder, signature, values)

    lower_builtin(lower, types.VarArg(types.Any))(lower)
    return Template


def overload(target: Any, options: Options = _USUAL, literals: bool = False) -> Callable[[Chooser], Chooser]:
    """Decorates a chooser for calls of `target`. With `literals`, it is shown constants' values."""

    def register(choose: Chooser) -> Chooser:
        template = _template(target, choose, options, literals)
        templates.infer(template)
        templates.infer_global(target, types.Function(template))
        return choose

    return register


def helper(function: Any, options: Options = _USUAL) -> Any:
    """Let compiled code call it. It stays an ordinary function for Python."""
    overload(function, options)(lambda *arguments, **keywords: function)
    return function


def operation(builtin: Any, *kinds: type) -> Callable[[Any], Any]:
    """Make the function what `builtin` does for arguments of these classes of type."""

    def register(function: Any) -> Any:
        def choose(*arguments: Any) -> Any:
            return function if len(arguments) == len(kinds) and all(map(isinstance, arguments, kinds)) else None

        overload(builtin)(choose)
        return function

    return register


def attribute(owner: type, name: str | None = None, choose: bool = False) -> Callable[[Any], Any]:
    """Make the function, or what that chooser gives, an attribute of this class of type."""

    def register(function: Any) -> Any:
        def translated(kind: Any) -> Any:
            chosen = function(kind) if choose else function
            return chosen and _translate(chosen, (kind,), _USUAL)

        def lower(context: Any, builder: Any, kind: Any, value: Any) -> Any:
            return translated(kind).lower(context, builder, None, [value])

        _resolve(
            owner,
            name or function.__name__,
            lambda kind: (one := translated(kind)) and one.result.signature.return_type,
        )
        lower_getattr(owner, name or function.__name__)(lower)
        return function

    return register


def method(owner: type, name: str | None = None, choose: bool = False) -> Callable[[Any], Any]:
    def register(function: Any) -> Any:
        unbound = _template(None, function if choose else lambda *arguments, **keywords: function, _USUAL)
        target = unbound(None).get_impl_key(None)

        class Template(templates.AbstractTemplate):
            key = target

            def generic(self, arguments: Any, keywords: Any) -> Any:
                return unbound(self.context).generic((self.this, *arguments), keywords).as_method()

        _resolve(owner, name or function.__name__, lambda kind: types.BoundFunction(Template, kind))
        return function

    return register


def _resolve(owner: type, name: str, type_for: Callable[[Any], Any]) -> None:
    members = {"key": owner, f"resolve_{name}": lambda self, kind: type_for(kind)}
    infer_getattr(type(name, (templates.AttributeTemplate,), members))
