"""The changes that an import makes to one person."""

from dataclasses import dataclass, field
from datetime import tzinfo

from edge.domain.cards import format_card_number
from edge.domain.people import AssignedCard
from edge.domain.policy import Access, format_limit
from edge.domain.rule_names import RuleNames
from hw.osdp.cards import Card


@dataclass
class ImportStep:
    """The changes to one person. `name`, `member_id` and `access` are the values after the import.

    `old_cards` and `old_code_ids` are removed, and `new_cards` are added. `card_ids_to_mark` are manually
    added cards that will be marked as imported.
    """

    line_number: int | None  # None for a person who is not in the list.
    person_id: str | None  # None for a new person.
    name: str
    member_id: str | None
    access: Access
    # `old_name`, `old_access` and `suspended` are None if the field does not change.
    old_name: str | None = None
    old_access: Access | None = None
    suspended: bool | None = None
    sets_member_id: bool = False
    # The person or some cards were added manually, and will be managed by imports from now on.
    marks_imported: bool = False
    card_ids_to_mark: list[str] = field(default_factory=list)
    new_cards: dict[Card, str] = field(default_factory=dict)  # With each card's text in the list.
    old_cards: list[AssignedCard] = field(default_factory=list)
    old_code_ids: list[str] = field(default_factory=list)  # Codes that equal the number of a new card.
    notes: list[str] = field(default_factory=list)  # Warnings, each a phrase that follows the name.

    @property
    def action(self) -> str | None:
        """Return "add", "suspend", "resume" or "change", or None if the step changes nothing."""
        if not self.person_id:
            return "add"
        if self.suspended is not None:
            return "suspend" if self.suspended else "resume"
        is_renamed = self.old_name or self.sets_member_id
        return (
            "change"
            if is_renamed or self.old_access or self.marks_imported or self.new_cards or self.old_cards
            else None
        )

    def describe_changes(self, zone: tzinfo, group_names: RuleNames) -> list[str]:
        """Return a phrase for each change, with times in `zone`."""
        after = _format_access_fields(self.access, zone, group_names)
        if self.person_id:
            before = _format_access_fields(self.old_access or self.access, zone, group_names)
            descriptions = [
                f"{key} {before[key]} -> {text}" for key, text in after.items() if text != before[key]
            ]
        else:
            descriptions = [f"{key} {text}" for key, text in after.items() if text != "-"]
        descriptions += [f"was called {self.old_name}"] * bool(self.old_name)
        descriptions += ["gains this id"] * self.sets_member_id
        descriptions += [f"new card {text}" for text in self.new_cards.values()]
        descriptions += [f"loses card {format_card_number(card.number)}" for card in self.old_cards]
        descriptions += ["follows the list from now on"] * self.marks_imported
        if self.suspended:
            descriptions.append("inactive in the list" if self.line_number else "not in the list")
        return descriptions


def _format_access_fields(access: Access, zone: tzinfo, group_names: RuleNames) -> dict[str, str]:
    return {
        "groups": access.format_doors(group_names),
        "starts": format_limit(access.starts, zone) if access.starts else "-",
        "expires": format_limit(access.expires, zone) if access.expires else "-",
        "method": access.method or "-",
    }
