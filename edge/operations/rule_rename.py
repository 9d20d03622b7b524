"""Renaming a group or a schedule. It writes one field, and changes neither the rule nor its members."""

import re

from edge.domain.fields import NAME_RULE_KINDS
from edge.domain.names import clean_name, to_name_key
from edge.errors import ConflictError
from edge.formats.member_cells import EVERY_DOOR_NAMES, GROUP_SEPARATORS, is_blank
from edge.operations.member_import.profile import read_profile
from edge.operations.rule_names import require_unused_name, resolve_edited_name, resolve_rule_name
from edge.site import Site
from edge.store.roster.replication_state import require_not_follower
from edge.store.roster.rules import GROUP, read_rule_names


def rename_rule(site: Site, actor: str, kind: str, name: str, new_name: str) -> None:
    """Give the group or schedule `name` the name `new_name`. Its former names still refer to it."""
    require_not_follower(site.roster)
    new_name = clean_name(new_name)
    with site.roster.change(actor, person_ids=[]) as change:
        names = read_rule_names(site.roster, kind)
        key = resolve_rule_name(site, kind, resolve_edited_name(site, kind, name))
        if names.find_key(new_name) != key:
            require_unused_name(site, kind, new_name)
            if kind == GROUP:
                _require_no_import_meaning(site, key, new_name)
        if new_name != names.get_name(key):
            change.set_rule(NAME_RULE_KINDS[kind], key, {"names": [*names.later_names[key], new_name]})


def _require_no_import_meaning(site: Site, key: str, new_name: str) -> None:
    """Raise `ConflictError` if an import reads `new_name` as other rights, such as "staff, gym" for two."""
    names, profile = read_rule_names(site.roster, GROUP), read_profile(site)
    mapped_names = set(profile.list_subjects("group")) - {to_name_key(new_name)}
    known_names = {*names.keys_by_alias, *EVERY_DOOR_NAMES, *mapped_names}
    parts = [new_name]
    for separators in GROUP_SEPARATORS:
        parts = [
            part
            for text in parts
            if to_name_key(text) not in known_names
            for part in re.split(separators, text)
            if part.strip()
        ]
    answer = profile.get_answer("group", new_name)
    is_mapped_elsewhere = answer is not None and names.find_key(answer) != key
    if is_mapped_elsewhere or is_blank(new_name) or known_names.issuperset(map(to_name_key, parts)):
        raise ConflictError(f"in a member list, {new_name} already means other access: use another name")
