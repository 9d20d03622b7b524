"""Creation and revocation of the tokens for the audit API."""

import re
from contextlib import suppress
from typing import NamedTuple

from edge.errors import InputError, SiteDataError
from edge.site import Site
from edge.store.log import tokens
from edge.transport.audit.certificate import create_certificate, read_fingerprint


class AuditCredentials(NamedTuple):
    token: str
    fingerprint: str
    door_key: str


def create_token(site: Site, actor: str, name: str, host: str) -> AuditCredentials:
    if not re.fullmatch(r"[\w.@-][\w .@-]{0,63}", name):
        raise InputError("a token's name is up to 64 letters, digits, spaces and . @ - _")
    log, certificate = site.audit, site.paths.certificate
    # The write lock also prevents two concurrent calls from each creating a certificate.
    with log.db.write_transaction():
        if not certificate.exists():
            create_certificate(certificate, host)
        fingerprint = read_fingerprint(certificate)
        return AuditCredentials(
            tokens.create_token(log, actor, name, fingerprint),
            fingerprint,
            log.signing_context.signer.public_key,
        )


def list_tokens(site: Site) -> list[dict[str, str]]:
    return tokens.list_tokens(site.audit.db)


def revoke_token(site: Site, actor: str, name: str) -> None:
    tokens.revoke_token(site.audit, site.pending_changes, actor, name)
    with suppress(SiteDataError):  # The revocation must succeed even if the roster is corrupt.
        site.roster.try_flush_changes()
