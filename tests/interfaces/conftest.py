from contextlib import chdir

import pytest

from tests.interfaces.scenario import run_scenario


@pytest.fixture(scope="session")
def scenario(tmp_path_factory):
    """Run scenario.py once per session. A test that modifies a scenario site must work on a copy."""
    directory = tmp_path_factory.mktemp("scenario")
    with chdir(directory):
        return run_scenario(directory)
