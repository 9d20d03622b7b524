"""Pins the wire names of MQTT telemetry, replication, the control socket and the audit API."""

import hmac
import json
import re
import socket
import ssl
import zlib
from base64 import b64decode
from collections import defaultdict
from hashlib import blake2b

import httpx
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from edge.site import Site
from edge.transport.control.protocol import resolve_socket_address
from edge.transport.replication.wire import ReplicationTopics
from hw.sim.hands import draw_hand
from tests.interfaces.pinning import assert_pinned, decrypt, list_key_paths, mask_ids
from tests.support.audit_server import run_audit_server
from tests.support.daemon import run_daemon
from tests.support.storage import execute_sql, make_site


def test_telemetry_topics_and_payload_keys(scenario):
    names = defaultdict(set)
    for topic, payload in scenario.mqtt_messages:
        if "front" in topic:
            names[topic] |= (
                list_key_paths(json.loads(payload)) if payload.startswith(b"{") else {payload.decode()}
            )
    assert_pinned("telemetry.txt", names)


def decrypt_document(key, payload, label):
    return json.loads(zlib.decompress(decrypt(key, payload, label)))


def assert_tags_are_valid(secret, records):
    """Recompute the tag of each change in `records`. Followers store the tags, and return them later."""
    key = hmac.digest(secret, b"handgate change tags", "sha256")
    for subject, record in records.items():
        for field, (epoch, counter, value, tag) in record.items():
            text = json.dumps(
                [subject, field, [epoch, counter], value], sort_keys=True, separators=(",", ":")
            )
            assert b64decode(tag) == blake2b(text.encode(), key=key, digest_size=9).digest()


def test_replication_topics_documents_and_encryption_labels(scenario):
    [secret_path] = scenario.directory.glob("front/keys/member-*.key")
    signing_seed, agreement_seed, site_key = (
        hmac.digest(secret_path.read_bytes(), label, "sha256")
        for label in (b"handgate signing", b"handgate agreeing", b"handgate site key without")
    )
    [(door_key,)] = execute_sql(
        scenario.directory / "front/roster.db", "SELECT name FROM rules WHERE kind = 'door'"
    )
    private_key = X25519PrivateKey.from_private_bytes(agreement_seed)
    public_keys = sorted([private_key.public_key().public_bytes_raw().hex(), door_key])
    shared_secret = private_key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(door_key)))
    pair_key = hmac.digest(shared_secret, " ".join(public_keys).encode(), "sha256")
    verifier = Ed25519PrivateKey.from_private_bytes(signing_seed).public_key()
    door_keys_and_labels = {
        "doors/reports/*": (pair_key, "report"),
        "station/replies/*": (pair_key, "reply"),
        "doors/revocations/*/N": (site_key, "revocations"),
    }
    names = defaultdict(set)
    for topic, payload in scenario.mqtt_messages:
        if not (payload and (match := re.fullmatch("handgate/roster/[0-9a-f]{16}/(.+)", topic))):
            continue
        pattern = re.sub(r"/\d+$", "/N", mask_ids(match[1]))
        if (pattern, payload) in (("doors/wills/*", b"offline"), ("station/replies/*", b"report")):
            continue
        if pattern in door_keys_and_labels:
            key, label = door_keys_and_labels[pattern]
            document = decrypt_document(key, payload, label)
        else:
            verifier.verify(payload[:64], body := payload[64:])
            if pattern == "station/head":
                document = json.loads(body)
                assert document["format"] == 2
                sealed_key = bytes.fromhex(document["keys"][door_key])
                assert decrypt(pair_key, sealed_key, "the site key") == site_key
                document["contents"] = decrypt_document(site_key, b64decode(document["contents"]), "head")
            else:
                document = decrypt_document(site_key, body, match[1].removeprefix("station/"))
                assert_tags_are_valid(secret_path.read_bytes(), document.get("records", {}))
        names[pattern] |= list_key_paths(document)
    assert_pinned("replication.txt", names)
    topics = ReplicationTopics("prefix", "key")
    assert topics.returned_membership == "prefix/roster/key/doors/head"
    assert topics.build_will_topic("door") == "prefix/roster/key/doors/wills/door"
    assert topics.pending_prefix == "prefix/roster/key/station/pending/"


# Every command, with all of its fields.
CONTROL_REQUESTS = [
    {"command": "withdrawn"},
    {"command": "lockdown_changed"},
    {"command": "release", "actor": "test", "not_after": 1e12},
    {"command": "hold_open", "actor": "test", "seconds": 60, "not_after": 1e12},
    {"command": "end_hold", "actor": "test"},
    {"command": "frames"},
    {"command": "sim_present", "stay_seconds": 1},
    {"command": "conditions", "person": "0123"},
    {"command": "borrow", "actor": "test", "enrolment": False, "person": None},
    {"command": "placement", "seconds": 0},
    {"command": "view"},
    {"command": "signal", "good": True},
    {"command": "await_card"},
    {"command": "card", "seconds": 0},
    {"command": "give_back"},
    {"command": "sim_input", "name": "exit", "on": False},
    {"command": "sim_code", "code": "11223345"},
    {"command": "sim_card", "read": "0011223345"},
    {"command": "sim_fault", "fault": "dirty_window", "on": False},
    {"command": "sim_watch", "seconds": 0},
    {"command": "status"},
]


def send_control_request(stream, fields, frames):
    """Send `fields` and `frames` on `stream`, and return the reply's fields and frame shapes by name."""
    header = json.dumps([fields, {name: frame.shape for name, frame in frames.items()}])
    stream.write(b"".join([header.encode(), b"\n", *(frame.tobytes() for frame in frames.values())]))
    stream.flush()
    reply, shapes = json.loads(stream.readline())
    stream.read(sum(height * width for height, width in shapes.values()))
    return reply, shapes


def test_control_socket_commands_and_fields(tmp_path):
    hand, names = draw_hand(1, 0), {}
    with (
        Site(make_site(tmp_path / "site")) as site,
        run_daemon(site),
        resolve_socket_address(site.path / "daemon.sock") as socket_address,
        socket.socket(socket.AF_UNIX) as connection,
    ):
        connection.connect(socket_address)
        with connection.makefile("rwb") as stream:
            for request in CONTROL_REQUESTS:
                frames = (
                    {"blue": hand.blue, "white": hand.white} if request["command"] == "sim_present" else {}
                )
                reply, shapes = send_control_request(stream, request, frames)
                assert "error" not in reply, (request, reply)
                names[request["command"]] = list_key_paths(reply) | {f"frame:{name}" for name in shapes}
            assert "error" in send_control_request(stream, {"command": "unknown"}, {})[0]
    assert_pinned("control.txt", names)


def test_audit_api_routes_models_and_metrics(tmp_path):
    with run_audit_server(make_site(tmp_path / "site", "Hand A")) as server:
        context = ssl.create_default_context(cafile=server.site_path / "server.pem")
        context.check_hostname = False
        headers = {"Authorization": f"Bearer {server.token}"}
        with httpx.Client(base_url=server.url, headers=headers, verify=context, trust_env=False) as client:
            description = client.get("/openapi.json").json()
            names = {"metrics": set(re.findall(r"(?m)^handgate_\w+(?:\{\w+)?", client.get("/metrics").text))}
            for path in ("/v1/head", "/v1/events", "/v1/names", "/health"):
                names[f"response {path}"] = list_key_paths(client.get(path).json())
    for path, operations in description["paths"].items():
        names[f"GET {path}"] = {parameter["name"] for parameter in operations["get"].get("parameters", ())}
    names["operation ids"] = {
        operations["get"]["operationId"] for operations in description["paths"].values()
    }
    for model, schema in description["components"]["schemas"].items():
        names[f"model {model}"] = set(schema["properties"])
    assert_pinned("audit_api.txt", names)
