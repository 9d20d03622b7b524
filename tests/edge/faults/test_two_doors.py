"""A model-based test of a station and a follower under seeded random changes and faults.

After every step, the door's access controller evaluates every hand, PIN and card that was ever created. It
must admit exactly the credentials that the model admits, and the roster must hold the model's names, member
ids, consent and duress flags. To run more seeds:

    HANDGATE_SEEDS=300 pytest tests/edge/faults
"""

import os

import pytest

from edge.store.roster import roster
from tests.edge.faults.simulation import FaultSimulation
from tests.support.cluster import run_fast_cluster
from tests.support.mosquitto import Broker

SEEDS = range(int(os.environ.get("HANDGATE_FIRST_SEED", 0)), int(os.environ.get("HANDGATE_SEEDS", 3)))
STEP_COUNT = 60


@pytest.mark.parametrize("seed", SEEDS)
def test_access_decisions_match_model_under_random_faults(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(roster, "ERASE_TIMEOUT_SECONDS", 0)
    monkeypatch.setattr(roster, "SHORT_TIMEOUT_SECONDS", 0.001)
    monkeypatch.setattr("edge.store.disk.RESERVE_MB", 1)
    with Broker(tmp_path / "broker") as broker, run_fast_cluster(tmp_path, broker) as cluster:
        simulation = FaultSimulation(seed, tmp_path, broker, cluster)
        for _ in range(STEP_COUNT):
            simulation.run_random_step()
        simulation.assert_matches_model(simulation.sync_doors())
