"""The people with each combination of groups, kept in memory so that a preview need not read everyone."""

import math
from collections import defaultdict
from datetime import datetime

from edge.domain.policy import Access

_MembershipKey = tuple[tuple[str, ...], bool]  # The `groups` and `everywhere` of an `Access`.


class MembershipIndex:
    def __init__(self) -> None:
        self._keys: dict[str, _MembershipKey] = {}
        # For each person, the POSIX time from which they are suspended or expired.
        self._end_times: dict[_MembershipKey, dict[str, float]] = defaultdict(dict)

    def set_person(self, person_id: str, access: Access, end: datetime | None, is_suspended: bool) -> None:
        self.remove_person(person_id)
        self._keys[person_id] = key = access.groups, access.everywhere
        self._end_times[key][person_id] = -math.inf if is_suspended else end.timestamp() if end else math.inf

    def remove_person(self, person_id: str) -> None:
        if key := self._keys.pop(person_id, None):
            del self._end_times[key][person_id]

    def partition_ids(self, current_at: datetime | None) -> dict[Access, list[str]]:
        """Return the people's ids by an `Access` that has only `groups` and `everywhere`.

        If `current_at` is given, omit the people who are suspended or whose access has ended by then.
        """
        timestamp, partition = current_at and current_at.timestamp(), {}
        for (groups, everywhere), end_times in self._end_times.items():
            if ids := [id for id, end_time in end_times.items() if not timestamp or end_time > timestamp]:
                partition[Access(groups, everywhere=everywhere)] = ids
        return partition
