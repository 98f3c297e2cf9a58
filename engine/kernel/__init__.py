"""All fill, sizing, fee and cash arithmetic.

The kernel is plain Python within numba's subset. The broker calls it on the objects of `state`; the compiled loops
call the same functions on records with the same fields. `docs/fills.md` states its rules.
"""
