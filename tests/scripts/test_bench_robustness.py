import pytest

from scripts import bench_robustness
from tests.support import degradations
from tests.support.hands import write_images


def test_mirrored_spoof_targets_opposite_hand(tmp_path):
    generate_spoofs = bench_robustness.generate_spoofs
    hands = {"001_r": [[tmp_path / name for name in write_images(tmp_path, 0)]] * 4}
    assert [owner for owner, *_ in generate_spoofs("other_hand_mirrored", hands)] == ["001_l"]
    assert [owner for owner, *_ in generate_spoofs("flat_print", hands)] == ["001_r"]


@pytest.mark.parametrize(
    "scenario",
    [
        *bench_robustness.PROBE_DEGRADATIONS,
        *bench_robustness.CAMERA_DEGRADATIONS,
        *bench_robustness.SPOOF_MODULES,
    ],
)
def test_scenario_names_existing_function(scenario):
    module = bench_robustness.SPOOF_MODULES.get(scenario, degradations)
    assert callable(getattr(module, f"simulate_{scenario}"))
