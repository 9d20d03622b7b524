"""Domain logic with no GPIO, file or network I/O: access policy, schedules, door states and events."""
