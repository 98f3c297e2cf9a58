"""The kernel under numba. Importing a module of this package loads numba."""
