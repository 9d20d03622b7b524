"""The names of groups and schedules.

A rule's key is the name that it was created with. Members, groups, opening hours and the log refer to the
key, which never changes. A rename stores a further name beside the rule, and no decision depends on that.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from edge.domain.names import to_name_key


@dataclass(frozen=True)
class RuleNames:
    """`later_names` has an item for each rule of one kind: the names given by renames, oldest first."""

    later_names: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @cached_property
    def keys_by_alias(self) -> dict[str, str]:
        """Each rule's key, by the `to_name_key` of every name that the rule has had.

        A merge can give one name to two rules. It then belongs to the rule that has it as its key, or else to
        the first rule.
        """
        aliases = [(key, key) for key in self.later_names]
        aliases += [(name, key) for key, names in self.later_names.items() for name in names]
        return {to_name_key(name): key for name, key in reversed(aliases)}

    def find_key(self, name: str) -> str | None:
        """Return the key of the rule that has or once had `name`, or None."""
        return name if name in self.later_names else self.keys_by_alias.get(to_name_key(name))

    def get_name(self, key: str) -> str:
        """Return the current name of the rule `key`, or `key` if there is no such rule."""
        names = self.later_names.get(key)
        return names[-1] if names and self.find_key(names[-1]) == key else key

    def list_former_names(self, key: str) -> list[str]:
        names = {to_name_key(name): name for name in (key, *self.later_names[key])}
        del names[to_name_key(self.get_name(key))]
        return list(names.values())

    def get_current_names(self) -> dict[str, str]:
        """Return each rule's current name by key, sorted by name."""
        return {key: self.get_name(key) for key in sorted(self.later_names, key=self.get_name)}


def apply_rule_names(
    reason: object, detail: dict[str, Any], names: Mapping[str, RuleNames]
) -> dict[str, Any]:
    """Return the `detail` of a logged event with current names in place of keys. `names` is by rule kind."""
    detail = dict(detail)
    with suppress(AttributeError, TypeError):  # The event is corrupt.
        if isinstance(reason, str) and reason in names and "name" in detail:
            detail["name"] = names[reason].get_name(detail["name"])
        if keys := detail.get("access", {}).get("groups"):
            detail["access"] = detail["access"] | {"groups": list(map(names["group"].get_name, keys))}
        if key := detail.get("rule", {}).get("schedule"):
            detail["rule"] = detail["rule"] | {"schedule": names["schedule"].get_name(key)}
    return detail
