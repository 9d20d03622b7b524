"""Named bearer tokens for the audit server.

Token hashes are stored in audit.db, so that a token and its log event commit in one transaction.
"""

import hashlib
import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from edge.clock import format_timestamp
from edge.domain.events import NewEvent
from edge.errors import ConflictError, NotFoundError
from edge.store.database import Database
from edge.store.log.writer import AuditLog
from edge.store.pending import PendingChangeFile
from edge.store.site_paths import SitePaths

_TOKEN_REVOKED = "token_revoked"


def _hash_token(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()  # 256 random bits need no stretching.


def _build_prefix(fingerprint: str) -> str:
    return f"hg_{fingerprint[:8]}_"


def create_token(log: AuditLog, actor: str, name: str, fingerprint: str) -> str:
    """Create and return a token called `name`. Call inside `log.db.write_transaction()`.

    The token's prefix contains the start of `fingerprint`, so that a client can select each door's token.
    """
    token = _build_prefix(fingerprint) + secrets.token_hex(32)
    row = [name, _hash_token(token), format_timestamp(log.signing_context.clock.now())]
    if not log.db.execute("INSERT OR IGNORE INTO tokens VALUES (?, ?, ?)", row):
        raise ConflictError(f"there is already a token called {name}: revoke it, or choose another name")
    log.insert_entries([NewEvent("token_created", actor=actor, detail={"name": name})])
    return token


def revoke_token(log: AuditLog, pending_file: PendingChangeFile, actor: str, name: str) -> None:
    """Revoke the token `name` of `log` immediately.

    The revocation is written to `pending_file`, which needs no log lock or free space.
    """
    if name not in (token["name"] for token in list_tokens(log.db)):
        raise NotFoundError(f"there is no token called {name}: see `handgate audit token list`")
    clock = log.signing_context.clock
    entry = NewEvent(_TOKEN_REVOKED, actor=actor, detail={"name": name})
    pending_file.add_change(
        [replace(entry, time=format_timestamp(clock.now()), clock_trusted=clock.is_trusted())]
    )


def delete_revoked(db: Database, entries: Iterable[NewEvent]) -> None:
    """Delete from `db` the tokens that `entries` revoke. Call in the transaction that logs `entries`."""
    db.execute_many("DELETE FROM tokens WHERE name = ?", ([name] for name in _get_revoked_names(entries)))


def _get_revoked_names(entries: Iterable[NewEvent]) -> set[str]:
    return {entry.detail["name"] for entry in entries if entry.type == _TOKEN_REVOKED}


def _fetch_active_tokens(db: Database) -> list[tuple[str, str, str]]:
    pending_file = PendingChangeFile(SitePaths(db.path.parent).pending)
    revoked_names = _get_revoked_names(chain.from_iterable(pending_file.read_changes().values()))
    rows = db.fetch_all("SELECT name, created, hash FROM tokens ORDER BY name")
    return [row for row in rows if row[0] not in revoked_names]


def list_tokens(db: Database) -> list[dict[str, str]]:
    return [{"name": name, "created": created_at} for name, created_at, _ in _fetch_active_tokens(db)]


def is_valid(db: Database, token: str) -> bool:
    return any(stored_hash == _hash_token(token) for _, _, stored_hash in _fetch_active_tokens(db))


def select_token(tokens: str, fingerprint: str) -> str:
    """Return the token in the text `tokens` that belongs to the door with the certificate `fingerprint`.

    Sending only that token ensures that no door receives another door's token. Raise `NotFoundError` if no
    token matches.
    """
    for token in re.findall(r"\w+", tokens, re.ASCII):
        if token.startswith(_build_prefix(fingerprint)):
            return str(token)
    raise NotFoundError(
        f"HANDGATE_TOKEN has no token for this door: its tokens start with {_build_prefix(fingerprint)}"
    )
