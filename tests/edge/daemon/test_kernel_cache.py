"""Recovery from a real numba cache that is corrupted as by a power failure."""

import importlib.util
import sys

import pytest

from edge.daemon.runtime.kernel_cache import load_kernels

KERNEL_SOURCE = "from models.jit import kernel\n\n@kernel\ndef double(x):\n    return 2 * x\n"


@pytest.fixture
def load_kernel(tmp_path, monkeypatch):
    """Return a function that reloads a module with one numba kernel.

    The function returns (the reported causes of cache rebuilds, whether the kernel was loaded from the
    cache).
    """
    (tmp_path / "sample_kernels.py").write_text(KERNEL_SOURCE)
    spec = importlib.util.spec_from_file_location("sample_kernels", tmp_path / "sample_kernels.py")
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setattr("edge.daemon.runtime.kernel_cache.KERNEL_PACKAGE", "sample_kernels")

    def load_kernel():
        module, reports = importlib.util.module_from_spec(spec), []
        monkeypatch.setitem(sys.modules, "sample_kernels", module)
        spec.loader.exec_module(module)
        load_kernels(tmp_path / "warming", lambda: module.double(21), reports.append)
        return reports, bool(module.double.stats.cache_hits)

    assert load_kernel() == ([], False)
    return load_kernel


@pytest.mark.parametrize("file_pattern", ["*.nbi", "*.nbc"])
def test_truncated_cache_is_rebuilt(load_kernel, tmp_path, file_pattern):
    (cache_file,) = tmp_path.rglob(file_pattern)
    cache_file.write_bytes(b"")
    ((report,), _) = load_kernel()
    assert "EOFError" in report
    assert load_kernel() == ([], True)


def test_cache_is_cleared_after_two_consecutive_crashes(load_kernel, tmp_path):
    (tmp_path / "warming").write_text(".")
    assert load_kernel() == ([], True)
    (tmp_path / "warming").write_text("..")
    assert load_kernel() == (["2 consecutive starts crashed while loading the cache"], False)
