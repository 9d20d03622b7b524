"""Random operations, each paired with the changes that the model expects it to make."""

import itertools
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from edge.errors import HandgateError
from edge.operations import access, credentials, modes, people, rules
from tests.edge.faults.model import (
    FUTURE_EXPIRY,
    FUTURE_START,
    PAST_EXPIRY,
    PAST_START,
    UNSPECIFIED,
    Change,
    Credential,
    Replica,
)
from tests.support.credentials import find_owner
from tests.support.storage import make_template

ACTOR = "test"
STATION, FOLLOWER = DOORS = ("front", "side")
GROUPS = ("staff", "members")
MAX_HANDS = 4
ACCESS_VALUES = {
    "groups": GROUPS,
    "starts": (None, PAST_START, PAST_START, FUTURE_START),
    "expires": (None, FUTURE_EXPIRY, FUTURE_EXPIRY, PAST_EXPIRY),
    "method": (None, "code", "hand"),
}

get_template = cache(make_template)


class Plan(NamedTuple):
    """An `operation` to call with a site, and the (key, value) `assignments` that it makes.

    If `is_nonblocking`, the operation must succeed while a database is locked or the disk is full.
    """

    operation: Callable
    assignments: list
    is_nonblocking: bool = False


def format_card(card_text):
    """Convert the reader's decimal `card_text` to the facility:number form that an operator types."""
    return "{}:{}".format(*divmod(int(card_text), 1 << 16))


def find_hand_id(site, person_id, hand):
    hands = site.roster.get_person_hands(person_id)
    [hand_id] = (stored_hand.id for stored_hand in hands if stored_hand.template == get_template(hand.text))
    return hand_id


class Planner:
    """Each `plan_*` method takes a door's model `roster`, and returns a `Plan`, or None if none applies.

    The model identifies a person by the initial name, which `person_ids` maps to the product's id.
    """

    def __init__(self, rng):
        self.rng, self.counter = rng, itertools.count(1)
        self.person_ids, self.credentials, self.member_ids, self.corrupt_hands = {}, [], [], set()

    def build_delta(self, plan):
        return Replica.from_changes([Change(next(self.counter), *pair) for pair in plan.assignments])

    def create_name(self):
        return f"Person {next(self.counter)}"

    def create_credential(self, person, kind, text=None, is_imported=False):
        id = next(self.counter)
        texts = {"hand": f"hand {id}", "code": f"9{id * 7919:08}31", "card": f"{1 << 16 | id:010}"}
        self.credentials.append(Credential(id, person, kind, text or texts[kind], is_imported))
        return self.credentials[-1]

    def choose_member_id(self, roster, excluded_ids=()):
        """Return a new member id, or an earlier one that nobody in `roster` can still hold."""
        held_ids = {
            change.value
            for change in roster.changes
            if change.key[0] == "member_id"
            and change.key[1] in roster.people
            and roster.get_value(*change.key) in (change.value, UNSPECIFIED)
        }
        free_ids = [id for id in self.member_ids if id not in held_ids and id not in excluded_ids]
        if free_ids and self.rng.random() < 0.6:
            return self.rng.choice(free_ids)
        self.member_ids.append(f"M{next(self.counter)}")
        return self.member_ids[-1]

    def choose_free_card_text(self, roster, person=None):
        """Return an earlier card number that nobody in `roster` holds, preferably of `person`, or None."""
        held_texts = {credential.text for credential in roster.credentials}
        cards = [card for card in self.credentials if card.kind == "card" and card.text not in held_texts]
        cards = [card for card in cards if card.person == person] or cards
        return self.rng.choice(cards).text if cards and self.rng.random() < 0.6 else None

    def plan_set_group(self, roster, group=None):
        doors = DOORS if group else self.rng.choice([DOORS, DOORS, DOORS[:1], DOORS[1:]])
        group = group or self.rng.choice(GROUPS)
        return Plan(
            lambda site: rules.set_group(site, ACTOR, group, doors=doors), [(("group", group), doors)], True
        )

    def plan_toggle_lockdown(self, roster, door):
        should_lock_down = not roster.get_value("lockdown", door)
        assignments = [(("lockdown", door), should_lock_down)]
        return Plan(lambda site: modes.set_lockdown(site, ACTOR, should_lock_down), assignments, True)

    def plan_enrol(self, roster):
        person, group = self.create_name(), self.rng.choice(GROUPS)
        member_id = self.choose_member_id(roster) if self.rng.random() < 0.7 else None
        hand = self.create_credential(person, "hand")

        def run_operation(site):
            with site.roster.change(ACTOR) as change:
                rights = {"groups": [group], "everywhere": False}
                person_id = change.add_person(person, "Form", member_id=member_id, access=rights)
                change.add_hand(person_id, get_template(hand.text), 1)

        fields = {"name": person, "member_id": member_id, "consent": "Form", "groups": group}
        assignments = [((field, person), value) for field, value in fields.items()]
        return Plan(run_operation, [*assignments, (("hand", person, hand.id), hand)])

    def plan_rename(self, roster, person):
        name = self.create_name()
        return Plan(
            lambda site: people.rename_person(site, ACTOR, self.person_ids[person], name),
            [(("name", person), name)],
        )

    def plan_set_member_id(self, roster, person):
        member_id = self.choose_member_id(roster) if self.rng.random() < 0.85 else None
        return Plan(
            lambda site: people.set_member_id(site, ACTOR, self.person_ids[person], member_id),
            [(("member_id", person), member_id)],
        )

    def plan_record_consent(self, roster, person):
        consent = f"Form {next(self.counter)}"

        def run_operation(site):
            with site.roster.change(ACTOR) as change:
                change.record_consent(self.person_ids[person], consent)

        return Plan(run_operation, [(("consent", person), consent)])

    def plan_set_access(self, roster, person):
        field_names = self.rng.sample(list(ACCESS_VALUES), self.rng.choice([1, 1, 2]))
        fields = {field: self.rng.choice(ACCESS_VALUES[field]) for field in field_names}
        period = [fields.get(field, roster.get_value(field, person)) for field in ("starts", "expires")]
        if period == [FUTURE_START, PAST_EXPIRY]:  # The product rejects a start after the expiry.
            fields["starts"] = None
        arguments = {field: [value] if field == "groups" else value for field, value in fields.items()}
        return Plan(
            lambda site: access.update_access(site, ACTOR, [self.person_ids[person]], **arguments),
            [((field, person), value) for field, value in fields.items()],
            True,
        )

    def plan_set_suspended(self, roster, person):
        """Usually invert the suspension of `person`, and otherwise repeat it."""
        should_suspend = bool(roster.get_suspension(person)) == (self.rng.random() < 0.3)
        lifted_ids = [] if should_suspend else roster.list_door_suspensions(person)
        return Plan(
            lambda site: people.set_suspended(site, ACTOR, [self.person_ids[person]], should_suspend),
            [(("suspended", person), "manual" if should_suspend else None)]
            + [(("removed", person, id), "resumed") for id in lifted_ids],
            True,
        )

    def plan_suspend_at_follower(self, roster, person):
        return Plan(
            lambda site: people.set_suspended(site, ACTOR, [self.person_ids[person]], True),
            [(("door_suspension", person, next(self.counter)), True)],
            True,
        )

    def plan_erase(self, roster, person):
        def run_operation(site):
            try:
                people.erase_people(site, ACTOR, [self.person_ids[person]])
            except HandgateError as error:
                assert "the change is made" in str(error)

        return Plan(run_operation, [(("erased", person), True)], True)

    def plan_add_hand(self, roster, person):
        if sum((hand.person, hand.kind) == (person, "hand") for hand in self.credentials) >= MAX_HANDS:
            return None
        hand, is_duress = self.create_credential(person, "hand"), self.rng.random() < 0.3

        def run_operation(site):
            with site.roster.change(ACTOR) as change:
                change.add_hand(self.person_ids[person], get_template(hand.text), 1, duress=is_duress)

        assignments = [(("hand", person, hand.id), hand), (("duress", person, hand.id), is_duress)]
        return Plan(run_operation, assignments)

    def plan_set_duress_hand(self, roster, person):
        hands = [hand for hand in roster.credentials if (hand.person, hand.kind) == (person, "hand")]
        duress_hand = self.rng.choice([None, *hands]) if len(hands) > 1 else None
        changed_hands = [hand for hand in hands if roster.is_duress(hand) != (hand == duress_hand)]
        if not changed_hands or self.corrupt_hands & {hand.text for hand in hands}:
            return None

        def run_operation(site):
            hand_id = duress_hand and find_hand_id(site, self.person_ids[person], duress_hand)
            credentials.set_duress_hand(site, ACTOR, self.person_ids[person], hand_id)

        assignments = [(("duress", person, hand.id), hand == duress_hand) for hand in changed_hands]
        return Plan(run_operation, assignments)

    def plan_set_code(self, roster, person):
        code, is_duress = self.create_credential(person, "code"), self.rng.random() < 0.4
        assignments = [(("code", person, is_duress), code)]
        if (old_change := roster.latest_changes.get(("code", person, is_duress))) and old_change.value:
            assignments.append((("removed", person, old_change.value.id), "replaced"))
        return Plan(
            lambda site: credentials.set_code(site, ACTOR, self.person_ids[person], code.text, is_duress),
            assignments,
        )

    def plan_add_card(self, roster, person):
        card = self.create_credential(person, "card", self.choose_free_card_text(roster))
        return Plan(
            lambda site: credentials.add_card(site, ACTOR, self.person_ids[person], format_card(card.text)),
            [(("card", person, card.id), card)],
        )

    def plan_remove_credential(self, roster, person, is_station=True):
        held_credentials = [c for c in roster.credentials if c.person == person]
        if not (candidates := [c for c in held_credentials if c.text not in self.corrupt_hands]):
            return None
        credential = self.rng.choice(candidates)
        removed_credentials, is_duress = [credential], roster.is_duress(credential)
        if credential.kind == "code" and not is_duress:  # The operation also removes the duress PIN.
            if roster.get_value("code", person, True) == UNSPECIFIED:
                return None
            removed_credentials = [code for code in held_credentials if code.kind == "code"]

        def run_operation(site):
            person_id = self.person_ids[person]
            if credential.kind == "code":
                credentials.remove_code(site, ACTOR, person_id, only_duress=is_duress)
            elif credential.kind == "card":
                card_id = find_owner(site.roster, credential.text).id
                credentials.remove_cards(site, ACTOR, person_id, [card_id])
            else:
                credentials.remove_hand(site, ACTOR, person_id, find_hand_id(site, person_id, credential))

        assignments = [(("removed", person, c.id), "lost") for c in removed_credentials]
        if credential.kind == "code" and is_station:  # The station also clears the slot.
            slots = [("code", person, duress) for duress in (True, is_duress)]
            assignments += [(slot, None) for slot in dict.fromkeys(slots) if roster.get_value(*slot)]
        return Plan(run_operation, assignments, True)
