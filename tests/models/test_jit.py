import os
import shutil
import subprocess
import sys
from pathlib import Path

import models


def test_kernel_cache_is_invalidated_by_edit_in_another_file(tmp_path):
    (package_directory := tmp_path / "models").mkdir()
    for name in ("__init__.py", "jit.py", "capture.py"):
        shutil.copy(Path(models.__file__).with_name(name), package_directory)
    (package_directory / ".#editors_lock.py").symlink_to("nowhere")
    (package_directory / "outer.py").write_text(
        "from models.jit import kernel\nfrom models.callee import get_constant\n"
        "@kernel\ndef double_constant(): return 2 * get_constant()\n"
        "print(double_constant(), len(double_constant.stats.cache_hits))"
    )

    def run_with_constant(constant):
        (package_directory / "callee.py").write_text(
            f"from models.jit import kernel\n@kernel\ndef get_constant(): return {constant}"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", "import models.outer"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [run_with_constant(1), run_with_constant(1), run_with_constant(4)] == [
        ["2", "0"],
        ["2", "1"],
        ["8", "0"],
    ]
