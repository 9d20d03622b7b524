import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from models.descriptors.catalogue import DESCRIPTORS
from models.descriptors.cov import compute_block_cov
from models.descriptors.kernels import compute_atan2
from tests.support import reference_descriptors

# Blurred so that many neighbours are equal, which distinguishes > from >= in the equations.
REGION = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (30, 150), np.uint8), (0, 0), 2)
VARIANTS = [
    *((name, {}) for name in DESCRIPTORS if name != "ife"),
    ("spc", {"length": 3, "reading": "absolute"}),
    ("spc", {"length": 19, "reading": "absolute"}),
    ("ellbp", {"length": 17, "v1": 0.8}),
    ("llbp", {"length": 19}),
    ("mslbp", {"points": 24, "radius": 3}),
    ("msalbp", {"points": 16, "radius": 3}),
    ("msalbp", {"radius": 1, "sobel": "amplitude"}),
    ("tplbp", {"width": 5, "radius": 3, "alpha": 2}),
    ("fplbp", {"inner": 3, "outer": 2, "points": 12}),
    ("gdp", {"beta": 22.5}),
    ("cbp", {"radius": 1, "threshold": 1}),
]


@pytest.mark.parametrize(("name", "parameters"), VARIANTS, ids=str)
def test_descriptor_matches_reference_implementation(name, parameters):
    descriptor = DESCRIPTORS[name](**parameters)
    codes = descriptor(REGION)
    assert codes.std() > 0
    np.testing.assert_allclose(
        codes, reference_descriptors.compute_reference(name, descriptor, REGION), rtol=1e-6
    )


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.sampled_from(VARIANTS), arrays(np.uint8, st.tuples(st.integers(1, 9), st.integers(1, 9))))
def test_descriptor_matches_reference_on_roi_smaller_than_kernel(variant, region):
    descriptor = DESCRIPTORS[variant[0]](**variant[1])
    np.testing.assert_allclose(
        descriptor(region), reference_descriptors.compute_reference(variant[0], descriptor, region), rtol=1e-6
    )


@pytest.mark.parametrize("histogram", ["flat", "exponential", "bell"])
def test_ife_matches_reference_within_rounding(histogram):
    descriptor = DESCRIPTORS["ife"](histogram=histogram)
    difference = abs(descriptor(REGION) - reference_descriptors.compute_reference("ife", descriptor, REGION))
    assert (difference == 0).mean() > 0.9
    assert difference.mean() < 0.2


def test_lbp_matches_thesis_figure_5_1():
    patch = np.array([[99, 236, 125], [46, 143, 182], [133, 189, 35]], np.uint8)
    assert DESCRIPTORS["lbp"]()(patch)[1, 1] == 42


def test_spc_signed_and_absolute_sums_differ_when_differences_cancel():
    row = np.array([[10, 50, 0, 20, 40]], np.uint8)  # The differences are 40 - 10 and 20 - 50.
    assert DESCRIPTORS["spc"](length=5)(row)[0, 2] == 0
    assert DESCRIPTORS["spc"](length=5, reading="absolute")(row)[0, 2] == pytest.approx(60)


def test_atan2_matches_numpy_over_sobel_range():
    dy, dx = np.mgrid[-1020:1021:3, -1020:1021:5].astype(np.float32)
    np.testing.assert_allclose(compute_atan2(dy, dx), np.arctan2(dy, dx), atol=1e-6)


@pytest.mark.parametrize("block_size", [2, 3, 5, 15])
def test_cov_equals_std_over_mean(block_size):
    codes = REGION.astype(np.float32)
    np.testing.assert_allclose(
        compute_block_cov(codes, block_size), reference_descriptors.compute_cov(codes, block_size), rtol=1e-4
    )


def test_cov_keeps_partial_blocks_and_zeroes_degenerate_blocks():
    codes = np.array([[0, 0, 1], [0, 0, 3], [2, 2, 9]], np.float32)
    np.testing.assert_allclose(compute_block_cov(codes, 2), [[0, 2**0.5 / 2], [0, 0]])
