"""Polling for a condition that another thread or process makes true."""

import inspect
import time
from functools import partial


def wait_until(condition, timeout=10, before_poll=lambda: None):
    """Call `before_poll` and `condition` until `condition` is true.

    After `timeout` seconds, fail with the source code of `condition`.
    """
    deadline = time.monotonic() + timeout
    while True:
        before_poll()
        if condition():
            return
        assert time.monotonic() < deadline, f"still false after {timeout} s: {describe_condition(condition)}"
        time.sleep(0.002)


def describe_condition(condition):
    if isinstance(condition, partial):
        condition = condition.func
    return inspect.getsource(condition).strip() if inspect.isfunction(condition) else repr(condition)
