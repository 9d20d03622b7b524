"""Benchmark each descriptor against its vectorised NumPy reference implementation."""

import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from models.descriptors.catalogue import DESCRIPTORS
from models.descriptors.cov import compute_block_cov
from tests.support import reference_descriptors


def measure_microseconds(function: Callable[[], object]) -> float:
    """Return the duration of one call to `function` in microseconds, from the fastest of 40 batches of 10.

    An untimed first call loads the numba kernel.
    """
    function()
    return min(timeit.repeat(function, number=10, repeat=40)) * 1e5


def main() -> None:
    cv2.setNumThreads(1)
    noise = np.random.default_rng(0).integers(0, 256, (30, 150), np.uint8)
    region = np.asarray(cv2.GaussianBlur(noise, (0, 0), 1), np.uint8)
    calls: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        name: (
            partial(descriptor_class(), region),
            partial(reference_descriptors.compute_reference, name, descriptor_class(), region),
        )
        for name, descriptor_class in DESCRIPTORS.items()
    }
    feature_codes = DESCRIPTORS["spc"]()(region)
    calls["cov"] = (
        partial(compute_block_cov, feature_codes, 5),
        partial(reference_descriptors.compute_cov, feature_codes, 5),
    )
    print("| One 30x150 region | Ours, µs | NumPy, µs | Times faster |\n|---|---|---|---|")
    for name, pair in calls.items():
        kernel_us, numpy_us = map(measure_microseconds, pair)
        print(f"| {name} | {kernel_us:.1f} | {numpy_us:.0f} | {numpy_us / kernel_us:.1f} |")


if __name__ == "__main__":
    main()
