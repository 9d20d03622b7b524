"""The rehearsal step for the web console, under its hardened systemd unit."""

from scripts.rehearsal.door import DoorDriver, Step
from scripts.rehearsal.machine import require_true

_PASSWORD = "three unrelated words"
_CLIENT_SCRIPT = f"""
import httpx, re
with httpx.Client(base_url="https://127.0.0.1:8444", verify=False, timeout=60) as browser:
    assert browser.post("/sign-in", data={{"name": "desk", "password": "{_PASSWORD}"}}).status_code == 303
    csrf = re.search('name="csrf" value="(.*?)"', browser.get("/").text)[1]
    assert browser.post("/door/release", data={{"csrf": csrf}}).status_code == 303
"""


def check_console(door: DoorDriver) -> str:
    door.run_shell("handgate operator add desk --role manager", f"{_PASSWORD}\n".encode())
    door.run_shell("systemctl enable --now handgate-console")
    door.wait_for_port(8444)
    releases_before = len(door.relay.releases)
    door.run_shell("/opt/handgate/current/bin/python", _CLIENT_SCRIPT.encode())
    door.wait_for_release(releases_before, "the console")
    door.wait_for_lock()
    actor = door.list_events("--type released")[-1]["actor"]
    require_true(actor == "console:desk", f"the release's actor is {actor!r}, expected 'console:desk'")
    door.run_shell("systemctl disable --now handgate-console")
    return "an operator signs in and releases the door"


STEPS: list[Step] = [check_console]
