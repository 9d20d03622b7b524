import numpy as np

from models.enrolment import group_probes_into_hands
from models.matching.template import build_sample, pack_template
from models.probe import build_probe
from tests.support import degradations
from tests.support.hands import get_capture


def test_template_prefers_distinct_placement_over_duplicate():
    rng = np.random.default_rng(0)
    duplicate_captures = [
        degradations.map_frames(get_capture(0, 0), lambda frame: degradations.add_noise(frame, rng))
        for _ in range(3)
    ]
    probes = [build_probe(presentation) for presentation in (*duplicate_captures, get_capture(0, 1))]
    (hand,) = group_probes_into_hands(probes)
    assert pack_template([build_sample(probes[-1])]) in hand.template
    assert not hand.template.startswith(pack_template([build_sample(probes[-1])]))
