"""The `key rotate` command."""

import typer

from edge.cli.common import get_actor, open_site
from edge.cli.output import print_result

app = typer.Typer(name="key", help="Manage the template encryption key.", no_args_is_help=True)


@app.command("rotate")
def rotate_key(context: typer.Context) -> None:
    """Replace the template encryption key, and destroy the old key.

    The daemon can keep running, and existing codes remain valid.

    Example: handgate key rotate
    """
    from edge.operations import keys

    with open_site(context) as site:
        keys.rotate_template_key(site, get_actor())
        print_result(f"The new template key is in {site.keys.directory}, and the old one is destroyed.")
