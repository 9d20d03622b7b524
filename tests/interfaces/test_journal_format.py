"""Pins the format of the change journal in a backup directory."""

import json
from base64 import b64decode

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from edge.operations.nightly.journal import start_journal
from edge.site import Site
from tests.interfaces.pinning import assert_pinned, decrypt, list_key_paths
from tests.support.storage import make_site


def test_journal_keys_and_encryption_labels(tmp_path):
    with Site(make_site(tmp_path / "site", "Hand A")) as site:
        start_journal(site, tmp_path)
        key = HKDF(SHA256(), 32, salt=None, info=b"handgate journal").derive(site.read_door_key())
    (segment,) = tmp_path.glob("handgate-*.journal")
    record = json.loads(decrypt(key, b64decode(segment.read_bytes()), "journal record 1"))
    assert_pinned("journal.txt", {"record": list_key_paths(record)})
