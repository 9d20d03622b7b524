import pytest

from tests.support.cluster import run_fast_cluster
from tests.support.mosquitto import Broker
from tests.support.storage import enrol_people


@pytest.fixture
def broker(tmp_path):
    with Broker(tmp_path / "broker") as broker:
        yield broker


@pytest.fixture
def cluster(tmp_path, broker):
    with run_fast_cluster(tmp_path, broker) as cluster:
        yield cluster


@pytest.fixture
def node_pair(cluster):
    """Return a station and one door, connected and in sync, with the people Hand A and Hand B."""
    door = cluster.add_door("side")
    enrol_people(cluster.station.site, "Hand A", "Hand B")
    cluster.connect()
    cluster.wait_for_sync(door)
    return cluster.station, door
