"""The audit API's response models, used for the OpenAPI schema and for validation in the client."""

from types import GenericAlias
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, Field, WithJsonSchema

from edge.domain.events import MAX_SEQ, StoredEvent

MAX_PAGE_SIZE = 5000
MAX_RECHECK_EVENTS = 20_000

Seq = Annotated[int, Field(ge=0, le=MAX_SEQ)]
# A plain tuple, because constructing a StoredEvent for each row would slow the first pull.
EventRow = GenericAlias(tuple, tuple(get_type_hints(StoredEvent, include_extras=True).values()))

# Described as a plain array, because OpenAPI tools cope badly with tuples.
_ROW_SCHEMA = WithJsonSchema({"type": "array", "items": {"type": ["string", "number", "null"]}})


class SignedHead(BaseModel):
    """Both ends of the hash chain, signed with the door's Ed25519 key."""

    base_seq: Seq
    base_hash: str
    seq: Seq
    hash: str
    stretch: str
    key: str
    signature: str


class LogState(BaseModel):
    door: str
    time_zone: str | None = Field(default=None, max_length=100, description="Such as Europe/London.")
    head: SignedHead
    first: Seq = Field(description="The first sequence number present.")
    last: Seq = Field(description="The last sequence number present.")
    stretches: dict[str, Seq] = Field(description="The first event present of each stretch, by its id.")


class Events(BaseModel):
    rows: list[Annotated[EventRow, _ROW_SCHEMA]] = Field(  # type: ignore[valid-type]
        description=f"Oldest first. Each is: {', '.join(StoredEvent._fields)}."
    )


class Recheck(BaseModel):
    seq: Seq
    hash: str
    fault: str | None = Field(description="Why the stored events do not form a chain, if they do not.")


class Names(BaseModel):
    names: dict[str, str] = Field(description="By person id. Erased people are absent.")


class HealthReport(BaseModel):
    healthy: bool
    daemon_running: bool
    reported: str | None = Field(description="When the daemon last reported its status.")
    status: dict[str, Any]
    disk_free_mb: int
    last_seq: Seq


class Problem(BaseModel):
    detail: str
