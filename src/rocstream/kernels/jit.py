"""Compiles kernels on first use, and keeps Numba's cache from giving wrong answers."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from threading import Lock
from types import FunctionType
from typing import Any, TypeAlias, TypeVar, cast

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.extending import intrinsic
from numpy.typing import NDArray

from rocstream.errors import RocstreamError
from rocstream.forks import around_forks

Array: TypeAlias = NDArray[Any]
F = TypeVar("F", bound=Callable[..., Any])

# Sums vectorise only when they may be reordered. Never "nnan" or "ninf": scores may be infinite.
_REORDER = {"reassoc", "contract"}
_COMPILING = Lock()
# Numba holds locks of its own while it compiles, so a fork waits for that.
around_forks(
    before=_COMPILING.acquire, after_in_parent=_COMPILING.release, after_in_child=_COMPILING.release
)
if numba.config.DISABLE_JIT:
    raise RocstreamError("rocstream needs Numba's compiler. Unset NUMBA_DISABLE_JIT to use it.")


def _callee(function: F, **options: Any) -> F:
    callee = numba.njit(
        error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )(function)
    # Numba would compile it once more for each constant that an argument starts out as.
    resolve = callee.get_call_template
    callee.get_call_template = lambda args, named: resolve(
        tuple(map(numba.types.unliteral, args)), named
    )
    return cast(F, callee)


def helper(function: F) -> F:
    """A function for kernels to call, whose arithmetic happens in the order written."""
    # Inlined, since a loop with a call in it does not vectorise.
    return _callee(function, fastmath={"contract"}, forceinline=True, _nrt=False)


def routine(function: F) -> F:
    """A helper with loops of its own, whose sums and products may be reordered."""
    return _callee(function, fastmath=_REORDER, _nrt=True)


def step(function: F) -> F:
    """A routine that runs for each block. It allocates nothing, and so counts no references."""
    # Counting them is atomic, and took a sixth of the hot loop's time.
    return _callee(function, fastmath=_REORDER, _nrt=False)


@intrinsic  # type: ignore[untyped-decorator]
def recast(_: Any, value: Any) -> Any:
    """A float's bits as an integer of the same width, or the other way round."""
    kind = getattr(
        numba, ("int" if isinstance(value, numba.types.Float) else "float") + str(value.bitwidth)
    )

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.bitcast(args[0], context.get_value_type(kind))

    return kind(value), generate


def kernel(*writes: str) -> Callable[[F], F]:
    """A function for Python to call, without the GIL. It changes only the arrays in `writes`.

    Arrays must be contiguous. Branches on an argument that is None are compiled away.
    """

    def decorate(function: F) -> F:
        compiled: dict[tuple[Any, ...], Callable[..., Any]] = {}

        @wraps(function)
        def call(*args: Any) -> Any:
            kinds = tuple([a.dtype if type(a) is np.ndarray else type(a) for a in args])
            if kinds not in compiled:
                with _COMPILING:
                    compiled[kinds] = compiled.get(kinds) or _compile(function, args, writes)
            return compiled[kinds](*args)

        return cast(F, call)

    return decorate


def _compile(function: Any, args: tuple[Any, ...], writes: tuple[str, ...]) -> Any:
    signature = tuple(
        numba.typeof(arg).copy(layout="C", readonly=name not in writes)
        if isinstance(arg, np.ndarray)
        else numba.typeof(arg)
        for name, arg in zip(function.__code__.co_varnames, args, strict=False)
    )
    # Processes that cache several signatures under one name can swap them, so each gets its own.
    twin = FunctionType(function.__code__, function.__globals__)
    stamp = zlib.crc32(f"{signature}{_target()}".encode(), _sources_checksum())
    twin.__name__ = twin.__qualname__ = f"{function.__name__}_{stamp:08x}"

    def build(*, cached: bool, reset: bool = False) -> Any:
        dispatcher = numba.njit(
            cache=cached, nogil=True, error_model="numpy", no_cfunc_wrapper=True
        )(twin)
        if reset:
            dispatcher.recompile()
        dispatcher.compile(signature)
        dispatcher.disable_compile()
        return dispatcher

    with suppress(Exception):
        return build(cached=True)
    with suppress(Exception):  # a damaged cache: write it afresh
        return build(cached=True, reset=True)
    return build(cached=False)  # nowhere writable


@cache
def _target() -> str:
    """The CPU that code is made for. Machines that shared a name in the cache could swap code."""
    name, features = numba.config.CPU_NAME, numba.config.CPU_FEATURES
    name = llvm.get_host_cpu_name() if name is None else name
    return f"{name}{llvm.get_host_cpu_features().flatten() if features is None else features}"


@cache
def _sources_checksum() -> int:
    # Numba watches only a kernel's own file, and would miss a changed helper or constant.
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return zlib.crc32(b"".join(source.read_bytes() for source in sources))
