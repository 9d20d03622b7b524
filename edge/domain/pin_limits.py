"""The number of wrong PINs that a door may check in a day.

Nobody types a name first, so a guess succeeds if it is anyone's PIN. With `count` random PINs of one length,
a guess of that length succeeds with probability `count / 10**length`. The limits keep the sum of these
probabilities, over all lengths and all doors, within `MAX_DAILY_SUCCESS_PROBABILITY`.
"""

import math
from collections import Counter
from collections.abc import Mapping

from edge.domain.codes import MIN_CODE_LENGTH
from hw.keypad import MAX_CODE_LENGTH

MAX_DAILY_SUCCESS_PROBABILITY = 1e-3
MAX_DAILY_LIMIT = 1000
WARNING_DAILY_LIMIT = 20  # Below this limit, members' typing errors cause long waits.
MIN_DAILY_LIMIT = 10  # A new PIN must not lower the limit of its length below this.
PIN_LENGTHS = range(MIN_CODE_LENGTH, MAX_CODE_LENGTH + 1)
_MIN_GENERATED_LENGTH = 8


def get_pin_length(code: str) -> int:
    """Return the length of `code` in digits. With letters it counts as two longer, since 26**6 > 10**8."""
    return len(code) if code.isdigit() else min(len(code) + 2, MAX_CODE_LENGTH)


def compute_max_pin_counts(
    counts: Mapping[int, int], unknown_count: int, measured_counts: Mapping[int, int]
) -> Counter[int]:
    """Return an upper bound on the number of PINs of each length.

    `counts` are the PINs whose length is stored. Each of the other `unknown_count` PINs may have any length,
    except that at most `measured_counts[length]` of them have a length that was measured.
    """
    return Counter(counts) + Counter(
        {length: min(unknown_count, measured_counts.get(length, unknown_count)) for length in PIN_LENGTHS}
    )


def compute_daily_limits(counts: Mapping[int, int], door_count: int) -> dict[int, int]:
    """Return the wrong PINs that one door may check in any 24 hours, for each length in `counts`.

    A length's share of the probability is proportional to the square root of its probability per guess, so
    longer PINs get higher limits. The limit is 0 if the share does not cover one guess.
    """
    door_probability = MAX_DAILY_SUCCESS_PROBABILITY / door_count
    roots = {length: math.sqrt(count / 10**length) for length, count in counts.items()}
    limits = {}
    for length in sorted(roots, key=roots.__getitem__, reverse=True):
        limits[length] = min(int(door_probability / (roots[length] * sum(roots.values()))), MAX_DAILY_LIMIT)
        if not limits[length]:
            del roots[length]  # The other lengths get its share.
    return limits


def compute_generated_length(person_count: int, door_count: int) -> int:
    """Return the shortest length that has `MAX_DAILY_LIMIT` if every person has a PIN of that length."""
    required_space = person_count * door_count * MAX_DAILY_LIMIT / MAX_DAILY_SUCCESS_PROBABILITY
    return next(
        length for length in PIN_LENGTHS if length >= _MIN_GENERATED_LENGTH and 10**length >= required_space
    )
