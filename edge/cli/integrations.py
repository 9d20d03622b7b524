"""The `osdp` and `mqtt` commands. Secrets are read from stdin, as other users can see process arguments."""

from typing import Annotated

import typer

from edge.cli.common import get_actor, open_site, read_secret
from edge.cli.output import print_notice, print_result

app = typer.Typer()
osdp_app = typer.Typer(name="osdp", help="Act as a reader on an access panel.", no_args_is_help=True)
mqtt_app = typer.Typer(name="mqtt", help="The connection to an MQTT broker.", no_args_is_help=True)
for _group_app in (osdp_app, mqtt_app):
    app.add_typer(_group_app)


@osdp_app.command("key")
def set_channel_key(
    context: typer.Context,
    generate: Annotated[
        bool, typer.Option("--new", help="Make a random key, and print it for the panel.")
    ] = False,
) -> None:
    """Set the OSDP secure channel key, with immediate effect.

    The key is prompted for, or read from standard input.

    Example: handgate osdp key --new
    """
    from edge.operations.keys import set_osdp_key

    with open_site(context) as site:
        channel_key = set_osdp_key(site, get_actor(), None if generate else read_secret("Key"))
    if generate:
        print_result(channel_key.hex())
    print_notice(
        "Give the panel this key for the reader. It is not shown again." if generate else "The key is set."
    )


@mqtt_app.command("password")
def set_broker_password(context: typer.Context) -> None:
    """Store the password of mqtt.username. The password is prompted for, or read from standard input.

    Example: handgate mqtt password
    """
    from edge.operations import keys

    with open_site(context) as site:
        keys.set_mqtt_password(site, get_actor(), read_secret("Password"))
    print_result("The password is stored. The daemon uses it from its next connection.")


@mqtt_app.command("claim")
def claim_door_identity(context: typer.Context) -> None:
    """Clear the fault `clone` after moving a door's card to another Pi. No other copy may run again.

    Example: handgate mqtt claim
    """
    from edge.operations import keys

    with open_site(context) as site:
        keys.claim_door_identity(site, get_actor())
    print_result("This site is now the original. Never start another copy of it.")
