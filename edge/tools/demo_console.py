"""`handgate demo --console`: the real daemons and console on a temporary simulated site with two doors."""

import secrets
import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from pathlib import Path

from edge.errors import HostError
from edge.operations.backup.create import create_backup
from edge.site import Site
from edge.tools.broker import LocalBroker, find_mosquitto
from edge.tools.demo_site import (
    DURESS_PIN,
    EXPIRED_PERSON_NUMBER,
    HAND_COUNT,
    SUSPENDED_PERSON_NUMBER,
    add_side_door,
    create_demo_site,
    get_card_number,
)
from edge.tools.process import spawn_console, spawn_daemon


def run_console_demo(print_line: Callable[[str], None]) -> None:
    """Run the daemons and console on a demo site until SIGINT, SIGTERM or SIGHUP.

    `print_line` receives the URL, the passwords and the instructions.
    """
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="handgate-demo-")))
        print_line("Making a simulated club. The first run compiles the matcher, which takes a while.")
        passwords = create_demo_site(directory / "site")
        sites = [station := stack.enter_context(Site(directory / "site"))]
        if (mosquitto := find_mosquitto()) and find_spec("paho"):
            broker = stack.enter_context(
                LocalBroker(mosquitto, directory / "broker", ["allow_anonymous true"])
            )
            add_side_door(station, directory / "side", broker.settings)
            sites.append(stack.enter_context(Site(directory / "side")))
        else:
            requirement = "handgate's `mqtt` extra" if mosquitto else "Mosquitto, the MQTT broker"
            print_line(f"This demo has one door. For a second door, install {requirement}.")
        create_backup(station, "demo", directory / "front.backup", secrets.token_urlsafe())
        for site in sites:
            stack.enter_context(spawn_daemon(site))
        console_process, url = stack.enter_context(spawn_console(station))
        print_line(f"The console is at {url}")
        for role, password in passwords.items():
            print_line(f"  name: {role:10} password: {password}")
        print_line("The browser will warn that it does not know the certificate, which was made just now.")
        print_line(
            f"Drawn hands 1 to {HAND_COUNT} are enrolled: "
            f"{EXPIRED_PERSON_NUMBER} has expired and {SUSPENDED_PERSON_NUMBER} is suspended."
        )
        print_line(
            f"Person 2 has card {get_card_number(2)}, and {DURESS_PIN} is a duress PIN. Ctrl-C ends the demo."
        )
        if console_process.wait() > 0:
            raise HostError(f"the console exited with status {console_process.returncode}")
