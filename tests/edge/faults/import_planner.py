"""A random member list, paired with the changes that the model expects its import to make."""

from edge.formats.import_profile import Topic
from edge.operations.member_import import ImportOptions, apply_plan, build_plan
from tests.edge.faults.model import FUTURE_EXPIRY, FUTURE_START, PAST_EXPIRY, UNSPECIFIED
from tests.edge.faults.planner import ACTOR, GROUPS, Plan, format_card


def plan_import(planner, roster):
    """Return a `Plan` that imports most of the people in `roster` and up to two new ones."""
    rng, member_list = planner.rng, MemberList(planner, roster)
    should_sync = rng.random() < 0.6
    for person in roster.people:
        member_id = roster.get_member_id(person)
        is_matchable = member_id and UNSPECIFIED not in (member_id, roster.get_value("name", person))
        if is_matchable and rng.random() < 0.8:
            member_list.add_existing_person(person)
        elif should_sync and roster.get_value("imported", person) and not roster.get_suspension(person):
            member_list.assignments.append((("suspended", person), "unlisted"))
    for _ in range(rng.choice([0, 0, 1, 2]) if member_list.rows else 1):
        member_list.add_new_person()
    lines = ["id,name,groups,expires,active,card", *member_list.rows.values()]

    def run_operation(site):
        print(f"  sync={should_sync}", *lines, sep="\n    ")
        answers = {Topic("blank", "expires"): "no-limit"}
        plan = build_plan(
            site, "members.csv", "\n".join([*lines, ""]).encode(), ImportOptions(should_sync, answers)
        )
        apply_plan(site, ACTOR, plan, allow_mass_change=True)

    return Plan(run_operation, member_list.assignments)


class MemberList:
    """CSV `rows` by member id, and the `assignments` that importing them into `roster` makes."""

    def __init__(self, planner, roster):
        self._planner, self._rng, self._roster = planner, planner.rng, roster
        self.rows, self.assignments, self._listed_card_texts = {}, [], set()

    def add_new_person(self):
        person, changes = self._planner.create_name(), self._roster.latest_changes
        erased_ids = {  # An import does not add an erased member again.
            change.value
            for change in self._roster.changes
            if change.key[0] == "member_id" and ("erased", change.key[1]) in changes
        }
        fields = {
            "member_id": self._planner.choose_member_id(self._roster, {*self.rows, *erased_ids}),
            "name": person,
            "groups": self._rng.choice(GROUPS),
            "expires": self._rng.choice([None, FUTURE_EXPIRY]),
        }
        self.assignments.append((("consent", person), None))
        self._add_row(person, fields, fields)

    def add_existing_person(self, person):
        roster, rng = self._roster, self._rng
        fields = {
            field: roster.get_value(field, person) for field in ("member_id", "name", "groups", "expires")
        }
        changed_fields = {"name": self._planner.create_name()} if rng.random() < 0.15 else {}
        expiries = [None, FUTURE_EXPIRY] + [PAST_EXPIRY] * (
            roster.get_value("starts", person) != FUTURE_START
        )
        # Both access columns change or neither does, so the fields that the import writes are unambiguous.
        if fields["expires"] not in expiries or rng.random() < 0.25:
            changed_fields["groups"] = rng.choice([group for group in GROUPS if group != fields["groups"]])
            changed_fields["expires"] = rng.choice([day for day in expiries if day != fields["expires"]])
        self._add_row(person, fields | changed_fields, changed_fields)

    def _add_row(self, person, fields, changed_fields):
        self.assignments += [((field, person), value) for field, value in changed_fields.items()]
        if not self._roster.get_value("imported", person):
            self.assignments.append((("imported", person), True))
        is_active = self._rng.random() < 0.85
        if self._roster.get_suspension(person) == ("unlisted" if is_active else None):
            self.assignments.append((("suspended", person), None if is_active else "unlisted"))
        card_texts = self._choose_retained_cards(person) + self._choose_added_cards(person)
        self._listed_card_texts.update(card_texts)
        cells = [*fields.values(), "yes" if is_active else "no", ";".join(map(format_card, card_texts))]
        self.rows[fields["member_id"]] = ",".join(str(cell or "") for cell in cells)

    def _choose_retained_cards(self, person):
        """Return the numbers of most imported cards of `person`. The import removes the others."""
        cards = [card for card in self._roster.credentials if card.person == person and card.is_imported]
        dropped_cards = [card for card in cards if self._rng.random() < 0.2]
        self.assignments += [(("removed", person, card.id), "unlisted") for card in dropped_cards]
        return [card.text for card in cards if card not in dropped_cards]

    def _choose_added_cards(self, person):
        """Return at most one card number that `person` does not hold, which may be that of a removed card.

        A manual removal blocks the card's number. If the roster lacks that number, the removal blocks every
        new card of its owner instead. A removal by an import blocks nothing. The effect of a removal for a
        conflict, or for several reasons, is unspecified, so no number that it could block is returned.
        """
        roster, text = self._roster, self._planner.choose_free_card_text(self._roster, person)
        if text in self._listed_card_texts or (not text and self._rng.random() < 0.4):
            return []
        is_blocked = False
        for change in roster.list_credential_changes():
            card, has_number = change.value, change in roster.payloads
            reasons = roster.get_removal_reasons(card) if card.kind == "card" else set()
            if reasons == {"lost"}:
                is_blocked |= card.text == text if has_number else card.person == person
            elif reasons - {"unlisted"} and (card.text == text or card.person == person):
                return []
        card = self._planner.create_credential(person, "card", text, is_imported=True)
        if not is_blocked:
            self.assignments.append((("card", person, card.id), card))
        return [card.text]
