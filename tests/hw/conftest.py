import pytest

from edge.domain.settings.box import BoxSettings
from edge.site.box import open_box


@pytest.fixture
def box():
    with open_box(BoxSettings(simulated=True, pins={"infrared": 12}), speed=100) as box:
        yield box
