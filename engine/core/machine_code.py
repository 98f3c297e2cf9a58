"""Keeps the compiled kernel in a file, and loads it. That takes only LLVM, which starts twenty times sooner than numba.

The file is a SHA-256 digest, and then the object code that it is the digest of.
"""

import ctypes
import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import llvmlite
import llvmlite.binding as llvm


class Exports(NamedTuple):
    """The kernel's functions of these names. They take a record or a column as its address."""

    call: Callable[..., int]
    count_valid: Callable[..., int]


_METH_FASTCALL = 0x80
_DIGEST_SIZE = hashlib.sha256().digest_size


class _PyMethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_builtin = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCFunction_NewEx", ctypes.pythonapi))
_in_use: list[object] = []  # what the loaded functions point into


def symbols(name: str) -> tuple[str, str]:
    """Of an export in the object code: as compiled code calls it, and as Python does."""
    return f"candlebus_{name}", f"candlebus_{name}_fastcall"


def file_in(folder: Path) -> Path:
    """Machines with different processors may share a home folder."""
    machine = [llvm.get_process_triple(), llvm.get_host_cpu_name(), llvmlite.__version__]
    with suppress(RuntimeError):  # on some systems LLVM cannot list them, and numba then goes by the name alone
        machine.append(llvm.get_host_cpu_features().flatten())
    return folder / f"kernel-{hashlib.sha256(repr(machine).encode()).hexdigest()[:16]}"


def read(file: Path) -> bytes:
    """Empty if it is missing, damaged or still being written."""
    with suppress(OSError):
        content = file.read_bytes()
        if hashlib.sha256(code := content[_DIGEST_SIZE:]).digest() == content[:_DIGEST_SIZE]:
            return code
    return b""


def write(file: Path, code: bytes) -> None:
    """Without a writable folder, nothing is kept."""
    with suppress(OSError):
        file.write_bytes(hashlib.sha256(code).digest() + code)


def load(code: bytes) -> Exports:
    """Code that numba compiles from now on can call them too."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(jit=True)
    linker = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    functions = []
    for name in Exports._fields:
        for_c, for_python = symbols(name)
        llvm.add_symbol(for_c, linker.get_function_address(for_c))
        definition = _PyMethodDef(name.encode(), linker.get_function_address(for_python), _METH_FASTCALL)
        _in_use.append((linker, definition))
        functions.append(_new_builtin(ctypes.addressof(definition), None, None))
    return Exports(*functions)
