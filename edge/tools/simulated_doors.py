"""The simulated doors that one console can drive: its own and, in the demo, the other doors."""

from collections.abc import Iterator
from contextlib import contextmanager

from edge.errors import NotFoundError
from edge.site import Site


def link_simulated_door(site: Site, other_site: Site) -> None:
    """Let the console of `site` drive the simulated box of `other_site`."""
    site.paths.simulated_doors.mkdir(exist_ok=True)
    (site.paths.simulated_doors / other_site.config.door.name).symlink_to(other_site.path.resolve())


def is_simulated_door(site: Site, door_name: str) -> bool:
    return site.config.box.simulated and (
        door_name == site.config.door.name or door_name in _list_links(site)
    )


@contextmanager
def open_simulated_door(site: Site, door_name: str) -> Iterator[Site]:
    """Yield the site of the door `door_name`. An empty name means `site` itself."""
    if door_name in ("", site.config.door.name):
        yield site
    elif is_simulated_door(site, door_name):
        with Site(site.paths.simulated_doors / door_name) as other_site:
            yield other_site
    else:
        raise NotFoundError(f"the simulator has no door called {door_name}")


def _list_links(site: Site) -> list[str]:
    return [path.name for path in site.paths.simulated_doors.glob("*")]
