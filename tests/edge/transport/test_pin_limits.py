"""The doors of a site share one bound on guessing PINs."""

from edge.operations import pin_strength
from tests.support.credentials import add_pins


def test_follower_has_the_same_daily_limits_as_the_station(cluster, monkeypatch):
    monkeypatch.setattr(pin_strength, "MEASURABLE_LENGTHS", (6,))
    station, doors = cluster.station, [cluster.add_door(name) for name in ("side", "back")]
    add_pins(station.site, {6: 3})
    add_pins(station.site, {8: 7}, has_stored_length=False)
    station.run("code", "check")
    cluster.connect()
    cluster.wait_for_sync(*doors)
    limits = pin_strength.compute_pin_strength(station.site).daily_limits
    assert 1e-3 / 3 / 2 < limits[6] * 3e-6 < 1e-3 / 3
    assert [pin_strength.compute_pin_strength(door.site).daily_limits for door in doors] == [limits, limits]
