"""Project-wide checks of imports, documentation, the location of SQL and exception handling."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main

from edge.cli.app import build_app

ROOT = Path(__file__).parents[1]
DEVICE_LIBRARIES = {"picamera2", "libcamera", "gpiozero", "lgpio", "evdev", "osdp", "serial"}
FORBIDDEN_IMPORTS = {
    "models": {"edge", "hw", "sqlite3", "sqlite_utils", "time", "datetime", *DEVICE_LIBRARIES},
    "hw": {"edge", "models"},
    "edge": DEVICE_LIBRARIES,
}


def iter_commands(group=None, path=()):
    for name, command in (group or typer.main.get_command(build_app())).commands.items():
        if hasattr(command, "commands"):
            yield from iter_commands(command, (*path, name))
        else:
            yield " ".join((*path, name)), command


@pytest.mark.parametrize("package", FORBIDDEN_IMPORTS)
def test_package_has_no_forbidden_imports(package):
    for path in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            names = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) else []
            assert not {name.split(".")[0] for name in names} & FORBIDDEN_IMPORTS[package], path


def test_every_command_has_example_and_documentation():
    manual_text = " ".join(path.read_text("utf-8") for path in (ROOT / "docs").glob("*.md"))
    commands = dict(iter_commands())
    assert [name for name in commands if f"handgate {name}" not in manual_text] == []
    assert [name for name, command in commands.items() if "handgate " not in command.help] == []


def test_documentation_links_resolve():
    for page in (*ROOT.glob("*.md"), *(ROOT / "docs").glob("*.md")):
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target_path = page.parent / (target or page.name)
            assert target_path.is_file(), (page, target)
            headings = re.findall(r"^#+ (.*)", target_path.read_text("utf-8"), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, (page, target, anchor)


def test_cli_startup_skips_slow_imports():
    program = "import sys, edge.cli.app; edge.cli.app.build_app(); print(*sys.modules)"
    module_names = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"numpy", "cv2", "numba", "fastapi", "matplotlib", "gpiozero"} & {*module_names}


def test_sql_appears_only_in_store_package():
    sql_pattern = re.compile(
        r"\b(SELECT .*\bFROM|INSERT (OR \w+ )?INTO|UPDATE \w+ SET|DELETE FROM|PRAGMA|VACUUM)\b", re.S
    )
    sql_paths = []
    for path in (ROOT / "edge").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            text = ast.unparse(node) if isinstance(node, ast.JoinedStr | ast.Constant | ast.Import) else ""
            if sql_pattern.search(text) or text == "import sqlite3":
                sql_paths.append(path.relative_to(ROOT))
    assert {path.parts[1] for path in sql_paths} == {"store"}, [
        path for path in sql_paths if path.parts[1] != "store"
    ]


def test_base_exception_is_never_raised_and_only_caught_to_report_it():
    boundaries = {
        "edge/backend/tasks.py",
        "edge/cli/app.py",
        "edge/operations/nightly/backup.py",
        "edge/operations/nightly/journal.py",
        "edge/tools/commissioning/boot.py",
        "edge/tools/commissioning/wiring_compatibility.py",
        "edge/transport/control/server.py",
    }
    handlers, calls = set(), []
    for path in (ROOT / "edge").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if (
                isinstance(node, ast.ExceptHandler)
                and node.type
                and "HandgateError" in ast.unparse(node.type)
            ):
                handlers.add(path.relative_to(ROOT).as_posix())
            elif isinstance(node, ast.Call):
                calls += re.findall(r"^(?:suppress\(.*)?HandgateError\b.*", ast.unparse(node))
    assert (handlers, calls) == (boundaries, [])
