"""Comparison of a site with its model, in both directions."""

from typing import NamedTuple

from edge.daemon.admission.access_controller import AccessController, AuthenticationAttempt
from edge.daemon.runtime.event_queue import EventQueue
from edge.daemon.runtime.health import HealthMonitor
from tests.edge.faults.model import UNSPECIFIED
from tests.edge.faults.planner import get_template
from tests.support.credentials import find_owner


class Match(NamedTuple):
    """The result of presenting the credential `text` at a door."""

    text: str
    person: str
    is_duress: bool


class Checker:
    def __init__(self, planner):
        self._planner = planner
        self._access_controller = AccessController(None, None, None, None, None, HealthMonitor(EventQueue()))

    def assert_decisions(self, door, site, model):
        """Assert that `site` admits exactly the credentials that `model` admits, with their duress flags.

        Return the match of each credential that `site` recognises, whether admitted or not.
        """
        decisions = dict(self._iter_decisions(site))
        admitted_credentials = [c for c in model.roster.credentials if model.roster.is_admitted(c, door)]
        actual = {match for match, is_admitted in decisions.items() if is_admitted}
        self._assert_matches(
            actual, model.roster, admitted_credentials, f"{door} wrongly", "admits", "denies"
        )
        return set(decisions)

    def assert_state(self, door, site, model):
        """Assert the decisions, and that `site` stores the credentials and people of `model`."""
        matches, roster = self.assert_decisions(door, site, model), model.roster
        self._assert_matches(matches, roster, roster.credentials, f"{door} wrongly", "stores", "lacks")
        stored_people = {person.id: person for person in site.roster.list_people()}
        named_roster = roster | model.log
        for person in roster.people:
            expected_name = named_roster.get_value("name", person)
            if not (stored_person := stored_people.pop(self._planner.person_ids[person], None)):
                assert expected_name == UNSPECIFIED, f"{door} lacks {person}"
                continue
            for field, actual, expected in [
                ("name", stored_person.name, expected_name),
                ("member_id", stored_person.member, roster.get_member_id(person)),
                ("consent", stored_person.consent, roster.get_value("consent", person)),
                ("suspended", stored_person.suspended, bool(roster.get_suspension(person))),
                ("imported", stored_person.imported, bool(roster.get_value("imported", person))),
            ]:
                assert expected in (actual, UNSPECIFIED), (
                    f"{door} has {field}={actual!r} for {person}, expected {expected!r}"
                )
        assert not stored_people, f"{door} has unexpected people: {[p.name for p in stored_people.values()]}"

    def _assert_matches(self, actual, roster, expected_credentials, prefix, surplus_verb, missing_verb):
        expected = {Match(c.text, c.person, roster.is_duress(c)) for c in expected_credentials}
        missing = {match for match in expected - actual if match.text not in self._planner.corrupt_hands}
        assert not actual - expected, f"{prefix} {surplus_verb} {actual - expected}, and {missing=}"
        assert not missing, f"{prefix} {missing_verb} {missing}"

    def _iter_decisions(self, site):
        """Present every credential that was ever created, and yield (match, is_admitted) if it matches."""
        hands = {hand.template: hand for hand in site.roster.iter_hands()}
        people_by_id = {person_id: person for person, person_id in self._planner.person_ids.items()}
        for text, kind in {c.text: c.kind for c in self._planner.credentials}.items():
            if kind == "hand" and (hand := hands.get(get_template(text))):
                person_id, credential_id = hand.person, hand.id
                is_duress = site.roster.find_hand(hand.id).duress
            elif kind != "hand" and (owner := find_owner(site.roster, text)):
                person_id, credential_id, is_duress = owner.person.id, owner.id, owner.duress
            else:
                continue
            attempt = AuthenticationAttempt(
                frozenset({kind}), 0, person_id, credential_ids=frozenset({credential_id})
            )
            decision = self._access_controller.evaluate_policy(site, attempt)[1]
            yield Match(text, people_by_id.get(person_id, person_id), is_duress), decision.is_allowed
