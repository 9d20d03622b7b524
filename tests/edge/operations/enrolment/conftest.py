import pytest

from edge.site import Site


@pytest.fixture
def site_path(tmp_path):
    Site.create(tmp_path / "site", simulated=True).close()
    return tmp_path / "site"
