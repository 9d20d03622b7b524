"""A validated change to one rule, which can be previewed before it is written."""

from typing import NamedTuple

from edge.domain.people import Document


class RuleEdit(NamedTuple):
    """The new `document` of the group, schedule or holiday `key`. None removes the rule."""

    kind: str
    key: str
    document: Document | None
