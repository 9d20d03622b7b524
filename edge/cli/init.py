"""The `init` command."""

from pathlib import Path
from typing import Annotated

import typer

from edge.cli.common import get_actor, get_site_directory
from edge.cli.output import print_result

app = typer.Typer()

KeysDirectoryOption = Annotated[
    Path | None, typer.Option("--keys", help="Store the key files in this directory, off the SD card.")
]


@app.command("init")
def init_site(
    context: typer.Context,
    sim: Annotated[
        bool, typer.Option("--sim", help="Use the simulated box, with every input wired.")
    ] = False,
    door: Annotated[str | None, typer.Option(help="This door's name in the log.")] = None,
    keys: KeysDirectoryOption = None,
) -> None:
    """Create a site with default settings.

    Example: handgate --data site init --sim
    """
    from edge.site import Site

    settings = {"door.name": door, "storage.keys": keys and str(keys.absolute())}
    with Site.create(
        get_site_directory(context), simulated=sim, settings=settings, actor=get_actor()
    ) as site:
        print_result(f"Made a {'simulated ' if sim else ''}site. Its settings are in {site.paths.config}.")
