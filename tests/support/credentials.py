"""Helpers that add PINs to a roster, and find the owner of a PIN or a card."""

from edge.domain.fields import CODE, CODE_SLOTS


def find_owner(roster, text):
    """Return the owner of the PIN `text`, or of the active card with that decimal number, or None."""
    owner = roster.find_code_owner(text) or (text.isdigit() and roster.find_card_by_value(int(text)))
    return owner if owner and not owner.is_removed else None


def add_pins(site, counts, has_stored_length=True):
    """Add `counts[length]` people with a PIN of each length. Those PINs start with 9."""
    with site.roster.change("test") as change:
        for length, count in counts.items():
            for number in range(count):
                person_id, pin = change.add_person(f"{length}-{number}"), f"9{number:0{length - 1}}"
                if has_stored_length:
                    change.set_code(person_id, pin)
                else:
                    values = {
                        CODE_SLOTS[False]: person_id,
                        f"{CODE}/{person_id}": site.roster.vault.hash_code(pin),
                    }
                    change._write_fields(person_id, values, "code_set", code=person_id, duress=False)
