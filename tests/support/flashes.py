"""Measurement of flashing, from output changes in the format of `handgate sim watch --json`."""

BOX_LEDS = ("blue", "white", "side")
INFRARED_LEDS = ("infrared",)
STATUS_LEDS = ("green", "red")


def list_onset_times(changes, leds):
    """Return the times at which the group `leds` changes from all off to any on."""
    states, onset_times = {}, []
    for change in changes:
        if change["output"] in leds:
            if change["on"] and change["output"] in states and not any(states.values()):
                onset_times.append(change["seconds"])
            states[change["output"]] = change["on"]
    return onset_times


def compute_peak_onset_count(changes, leds):
    """Return the most onsets in any closed interval of 1 s, of any one of `leds` or of `leds` as a group."""
    return max(
        (
            sum(start_time <= onset_time <= start_time + 1 for onset_time in onset_times)
            for group in (leds, *((led,) for led in leds))
            for onset_times in [list_onset_times(changes, group)]
            for start_time in onset_times
        ),
        default=0,
    )
