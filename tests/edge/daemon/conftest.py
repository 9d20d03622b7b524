import shutil
from contextlib import ExitStack

import pytest

from edge.site import Site
from tests.support.daemon import FAST_SETTINGS, enrol_drawn_hand, run_daemon
from tests.support.polling import wait_until


@pytest.fixture(scope="session")
def enrolled_site_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("enrolled")
    with Site.create(path, simulated=True, settings=FAST_SETTINGS) as site:
        enrol_drawn_hand(site, 1, both_hands=True)
        enrol_drawn_hand(site, 2)
    return path


@pytest.fixture
def site(enrolled_site_path, tmp_path):
    """A site with both hands of "Hand 1" and the right hand of "Hand 2" enrolled."""
    with Site(shutil.copytree(enrolled_site_path, tmp_path / "site")) as site:
        yield site


@pytest.fixture
def start_daemon(site):
    """Yield a function that starts the daemon.

    The function's keyword arguments, except `clock`, are door settings.
    """
    with ExitStack() as exit_stack:

        def start_daemon(clock=None, **door_settings):
            site.change_settings({f"door.{key}": value for key, value in door_settings.items()})
            return exit_stack.enter_context(run_daemon(site, clock=clock))

        yield start_daemon


@pytest.fixture
def harness(start_daemon):
    return start_daemon()


@pytest.fixture
def wait_for_capture_steps(monkeypatch):
    """Return a function that blocks until the capture loop has run `step_count` complete new iterations."""

    def wait_for_capture_steps(harness, step_count):
        capture_loop, completed_count = harness.components.capture_loop, 0
        original_run_step = capture_loop._run_step

        def count_step(*args):
            nonlocal completed_count
            delay_seconds = original_run_step(*args)
            completed_count += 1
            return delay_seconds

        with monkeypatch.context() as patch:
            patch.setattr(capture_loop, "_run_step", count_step)
            wait_until(lambda: completed_count >= step_count)

    return wait_for_capture_steps
