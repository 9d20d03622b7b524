"""Replication of the roster from the station (the primary) to the other doors (the followers), over MQTT.

Every message carries changes, which the receiver passes to `merge_changes`. A message may therefore be
repeated, delayed or replayed without harm. Topics start with `PREFIX/roster/SITE/`. The station signs its
retained messages with Ed25519, and encrypts them with the site key (ChaCha20-Poly1305):

- `station/head` is the membership: the site key, encrypted for each door with an X25519 shared key.
- `station/rules` has the shared rules.
- `station/pages/N` is one page of the stream of people and templates (see `record_store`). A changed person
  moves to the last page, and the station rewrites the previous page without them. So an erasure clears the
  person from the broker, and Mosquitto drops them from its own file at its next save.
- `station/pending/N` has the changes that are only in the station's pending file.
- `station/position` has the stream's id and length, the checksum of the roster, and the latest
  pages with a revocation.

A follower fetches the pages above its stored length, newest first, so a revocation overtakes bulk work. If
its checksum then differs, it compares every page, and returns the changes that the station has lost. The
station accepts a returned change only with the tag (an HMAC) that it gave that change.

- `doors/revocations/DOOR/N` (retained, encrypted with the site key) has the revocations that were made at a
  follower. The station and the other followers take nothing else from it.
- `doors/reports/DOOR` and `station/replies/DOOR` are encrypted with the pair's shared key. They are sent
  every 30 s and after a change, and reveal a broker that withholds messages (see `reports`). They also carry
  the door's alarms (see `alarm_exchange`).
- `doors/wills/DOOR` is a follower's last will, which marks it as offline until its next report. It needs no
  authentication, because the station asks for that report at once.
- `doors/head` is where a follower returns its membership message to a station that has lost part of it.
"""
