"""The `operator` and `console serve` commands."""

from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from edge.cli.common import get_actor, get_site_directory, open_site, read_secret
from edge.cli.output import JsonOption, print_notice, print_result, print_rows
from edge.domain.operators import Role
from edge.errors import HostError

app = typer.Typer()
operator_app = typer.Typer(
    name="operator", help="Manage the console's operator accounts.", no_args_is_help=True
)
console_app = typer.Typer(name="console", help="The web console for the front desk.", no_args_is_help=True)
app.add_typer(operator_app)
app.add_typer(console_app)


@operator_app.command("add")
def add_operator(
    context: typer.Context,
    name: str,
    role: Annotated[Role, typer.Option(case_sensitive=False, help="What they may do.")],
) -> None:
    """Add a console operator. The password is asked for, or read from standard input.

    Example: handgate operator add desk --role reception
    """
    from edge.operations import operators, reception, rules

    with open_site(context) as site:
        is_first_operator = not operators.list_operators(site)
        new_operator = operators.add_operator(
            site, get_actor(), name, role, lambda: read_secret("Password", confirm_input=True)
        )
        print_result(f"{new_operator.name} can sign in, with the role {role}.")
        if role == "reception" and rules.get_rules(site).groups and not reception.list_grantable_groups(site):
            print_notice("Reception may give no group yet: see `handgate group set GROUP --reception`.")
    if is_first_operator:
        print_notice("Start the console with `sudo systemctl enable --now handgate-console`.")


@operator_app.command("list")
def list_operators(context: typer.Context, as_json: JsonOption = False) -> None:
    """List the operators and their roles.

    Example: handgate operator list
    """
    from edge.operations import operators

    with open_site(context) as site:
        rows = [{"name": operator.name, "role": operator.role} for operator in operators.list_operators(site)]
    print_rows(rows, as_json, "There are no operators, so nobody can sign in to the console.")


@operator_app.command("remove")
def remove_operator(context: typer.Context, name: str) -> None:
    """Remove an operator, and end their sessions in every browser immediately.

    Example: handgate operator remove desk
    """
    from edge.operations import operators

    with open_site(context) as site:
        operators.remove_operator(site, get_actor(), name)
    print_result(f"{name} can no longer sign in.")


@operator_app.command("password")
def set_operator_password(context: typer.Context, name: str) -> None:
    """Give an operator a new password, and end their sessions.

    Example: handgate operator password desk
    """
    from edge.operations import operators

    with open_site(context) as site:
        operator = operators.get_operator(site, name)
        operators.set_password(site, get_actor(), name, read_secret("Password", confirm_input=True))
    print_result(f"{operator.name} has a new password, and is signed out.")


@operator_app.command("sign-out")
def sign_out_operator(context: typer.Context, name: str) -> None:
    """End an operator's sessions in every browser.

    Example: handgate operator sign-out desk
    """
    from edge.operations import operators

    with open_site(context) as site:
        operators.sign_out(site, get_actor(), name)
    print_result(f"{name} is signed out.")


@console_app.command("serve")
def serve_console(
    context: typer.Context,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 means all.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8444,
    certificate: Annotated[
        Path | None,
        typer.Option(help="A PEM file with a certificate and its key, in place of the door's own."),
    ] = None,
) -> None:
    """Serve the console over HTTPS, until Ctrl-C. The door's daemon must be running too.

    Example: handgate console serve --host 0.0.0.0
    """
    try:
        from edge.console.server import serve_console
    except ModuleNotFoundError as error:
        raise HostError(f"the console needs {error.name}: install handgate's `console` extra") from None

    with suppress(KeyboardInterrupt):
        serve_console(get_site_directory(context), host, port, certificate, print_result)
