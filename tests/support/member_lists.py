"""Helpers that write member lists and import them into a `SiteCli`."""

from edge.operations.member_import import ImportOptions, build_plan
from tests.support.site_cli import SiteCli

HEADER = "id,name,groups,expires,card"


def create_site(directory):
    return SiteCli(directory, "members", "staff", settings={"door.method": "any"})


def write_csv(cli, *lines, encoding="utf-8"):
    (path := cli.directory / "members.csv").write_bytes("\r\n".join([*lines, ""]).encode(encoding))
    return path


def run_import(cli, *lines, options=(), **kwargs):
    return cli("people", "import", write_csv(cli, *lines), *options, **kwargs)


def run_sync(cli, *rows, header=HEADER, options=(), **kwargs):
    return run_import(cli, header, *rows, options=["--sync", *options], **kwargs)


def plan_sync(site, *lines):
    return build_plan(site, "members.csv", "\n".join([*lines, ""]).encode(), ImportOptions(sync=True))


def read_profile_rows(cli, *options):
    return [tuple(row.values()) for row in cli("people", "import-profile", "--json", *options).rows]
