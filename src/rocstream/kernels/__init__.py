"""The only Numba: bare loops, arrays in and arrays out, with no checks and no I/O."""
