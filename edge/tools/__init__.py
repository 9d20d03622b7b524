"""Implementations of the `doctor`, `setup`, `evaluate`, `capture` and `demo` commands."""
