import pytest

pytest.register_assert_rewrite("tests.upgrade.archives")


@pytest.fixture(scope="module")
def instant_relay_edges():
    """Remove the relay pin's minimum off time, which a fake clock would not observe."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("hw.relay.MIN_OFF_SECONDS", 0.0)
        patch.setattr("hw.sim.circuit.RECOVERY_SECONDS", 0.0)
        yield
