"""Loading of the compiled numba kernels, with recovery from a cache corrupted by a power failure."""

import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

KERNEL_PACKAGE = "models"
_MAX_CRASH_COUNT = 2


def load_kernels(marker_path: Path, warm_up: Callable[[], None], on_rebuild: Callable[[str], None]) -> None:
    """Load the kernels by calling `warm_up`, and rebuild the numba cache if the cache is corrupt.

    `on_rebuild` is called with the cause of a rebuild.

    Corrupt machine code crashes the process instead of raising, so the size of the file at `marker_path`
    counts the consecutive starts that crashed in `warm_up`.
    """
    crash_count = marker_path.stat().st_size if marker_path.exists() else 0
    if crash_count >= _MAX_CRASH_COUNT:
        on_rebuild(f"{crash_count} consecutive starts crashed while loading the cache")
        _clear_cache()
        crash_count = 0
    with suppress(OSError):  # A full disk is reported as a separate fault.
        marker_path.write_text("." * (crash_count + 1))
    try:
        warm_up()
    except Exception as error:
        on_rebuild(repr(error))
        _clear_cache()
        warm_up()
    finally:
        marker_path.unlink(missing_ok=True)


def _clear_cache() -> None:
    from numba.core.dispatcher import Dispatcher

    modules = [module for name, module in list(sys.modules.items()) if name.split(".")[0] == KERNEL_PACKAGE]
    kernels = [
        value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)
    ]
    for directory in {kernel.stats.cache_path for kernel in kernels if kernel.stats.cache_path}:
        for file in Path(directory).glob("*.nb[ic]"):
            file.unlink(missing_ok=True)
