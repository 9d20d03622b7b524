"""Decorators that compile functions with numba, and the configuration of its disk cache.

The CPU caches are cold when a presentation arrives, so each call from Python has microseconds of overhead.
Each pipeline stage is therefore one kernel that calls smaller kernels. Kernels cast indices to unsigned
integers to remove numba's negative-index check, which prevents loop vectorisation.

After renaming a NamedTuple that a kernel takes, delete the `__pycache__` directories: numba's cache index
files refer to the class by name.
"""

import ctypes
import mmap
import os
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
from llvmlite.binding import set_option
from numba.core import caching
from numba.extending import register_jitable

from models.capture import Image

P = ParamSpec("P")
R = TypeVar("R")


def _import_numba_without_scipy() -> None:
    """Import numba's array maths with `scipy.linalg` hidden, so that numba does not load SciPy's BLAS.

    Loading BLAS costs time and memory, and no kernel uses it.
    """
    if (blas_module_name := "scipy.linalg") not in sys.modules:
        sys.modules[blas_module_name] = None  # type: ignore[assignment]
        try:
            import_module("numba.np.arraymath")
        finally:
            del sys.modules[blas_module_name]


_import_numba_without_scipy()
# Disable loop unrolling: with short rows and cold caches, it only adds compile, load and fetch time.
for _option in ("-force-vector-interleave=1", "-unroll-runtime=false"):
    set_option("numba", _option)


class PackageCacheLocator:
    """A numba cache locator that invalidates every kernel when any source file in `models` changes.

    numba's locators check only the kernel's own file, so the cache would keep stale code from other files.
    """

    @staticmethod
    def from_function(function: Any, path: str) -> Any:
        for locator_class in (
            caching.UserProvidedCacheLocator,
            caching.InTreeCacheLocator,
            caching.UserWideCacheLocator,
        ):
            if locator := locator_class.from_function(function, path):
                locator.get_source_stamp = _hash_sources
                return locator
        return None


@cache
def _hash_sources() -> bytes:
    source_paths = sorted(Path(__file__).parent.rglob("[!.]*.py"))
    return sha256(b"".join(path.read_bytes() for path in source_paths)).digest()


def _compile_kernel(function: Callable[P, R], fastmath: bool | set[str]) -> Callable[P, R]:
    dispatcher = numba.njit(
        function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, fastmath=fastmath
    )
    previous_locators = numba.config.CACHE_LOCATOR_CLASSES
    numba.config.CACHE_LOCATOR_CLASSES = f"{__name__}.PackageCacheLocator"
    try:
        # If the real user is root and the effective user is not, numba would select a cache directory that
        # the effective user can write. A cache is executable code, so such a process compiles in memory.
        if not (sys.platform == "linux" and os.getuid() == 0 and os.geteuid() != 0):
            dispatcher.enable_caching()
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = previous_locators
    # Strip literal types from arguments, or numba would compile a specialisation for each constant value.
    original_get_call_template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda argument_types, keyword_types: original_get_call_template(
        tuple(map(numba.types.unliteral, argument_types)), keyword_types
    )
    return cast(Callable[P, R], dispatcher)


def kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` with numba on its first call, and cache the machine code on disk.

    The compiled function releases the GIL, so the daemon's other threads continue to run.
    """
    return _compile_kernel(function, False)


def fastmath_kernel(function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` like `kernel`, but allow float reassociation, which vectorising a sum requires."""
    return _compile_kernel(function, {"reassoc", "contract", "nsz"})


def kernel_helper(function: Callable[P, R]) -> Callable[P, R]:
    """Make `function` callable from kernels, with the fastmath flags of the calling kernel.

    A call from Python runs `function` uncompiled.
    """
    return cast(Callable[P, R], register_jitable(error_model="numpy")(function))


def inline_kernel_helper(function: Callable[P, R]) -> Callable[P, R]:
    """Register `function` like `kernel_helper`, but inlined, so that constant arguments fix loop bounds."""
    return cast(Callable[P, R], register_jitable(error_model="numpy", forceinline=True)(function))


def release_compiler_memory() -> None:
    """Evict the 50 MB of LLVM code pages that became resident while kernels were loaded.

    The operating system reloads the pages on demand.
    """
    maps_path = Path("/proc/self/maps")
    for line in maps_path.read_text().splitlines() if maps_path.exists() else ():
        address_range, permissions, *_, pathname = line.split()
        if permissions == "r-xp" and "libllvmlite" in pathname:
            start, end = (int(address, 16) for address in address_range.split("-"))
            ctypes.CDLL(None).madvise(
                ctypes.c_void_p(start), ctypes.c_size_t(end - start), mmap.MADV_DONTNEED
            )


def to_kernel_array(frame: Image) -> Image:
    """Return `frame` as a contiguous, read-only array of at least 2x2, the type that kernels expect."""
    view = np.ascontiguousarray(np.pad(frame, (0, 1), "edge") if 1 in frame.shape else frame).view()
    view.setflags(write=False)
    return view
