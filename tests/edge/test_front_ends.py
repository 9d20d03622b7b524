"""A check that front ends do not access the store through `Site` attributes.

import-linter cannot detect such access, because it needs no import.
"""

import ast
from pathlib import Path

import pytest

import edge


@pytest.mark.parametrize("package", ["cli", "console", "backend"])
def test_front_end_accesses_store_only_through_operations(package):
    files = list((Path(edge.__file__).parent / package).rglob("*.py"))
    violations = [
        f"{file.name}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Attribute)
        and node.attr in ("roster", "audit", "forwarded_events", "pending_changes", "db")
    ]
    assert files and not violations
