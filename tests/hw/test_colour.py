import numpy as np

from hw.colour import to_greyscale


def test_white_greyscale_is_rounded_channel_mean():
    colour_frame = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    colour_frame[0, 0] = 255
    assert np.array_equal(to_greyscale(colour_frame, "white"), np.rint(colour_frame.mean(axis=2)))
