"""Numba kernels. They check no bounds: callers validate their input."""
