"""Tests of console authorisation for each route and role, and of the reception role's restrictions.

Each route is also requested without a session.
"""

import pytest

from edge.backend.request_context import BackendState
from edge.backend.server import build_app
from edge.console.routes import router
from edge.operations import member_import, people
from edge.site import Site
from edge.tools.demo_site import get_card_number
from tests.support.console import ROLES

ALL_ROLES = set(ROLES)
RECEPTION_ROLES = {"reception", "manager"}
AUDIT_ROLES = {"manager", "auditor"}
MANAGER_ROLES = {"manager"}
# This table duplicates the routes' role declarations on purpose, so that a wrong declaration fails a test.
EXPECTED_PERMISSIONS = {
    "GET": {
        "/ /pulse /people /people/{id} /rules /log /health /account": ALL_ROLES,
        "/people/new /people/visitor /people/{id}/hand /people/{id}/card": RECEPTION_ROLES,
        "/import": MANAGER_ROLES,
    },
    "POST": {
        "/account/password /sign-out": ALL_ROLES,
        "/door/release /door/hold /door/end-hold /door/lockdown": RECEPTION_ROLES,
        "/alarms/acknowledge /health/check /simulator": RECEPTION_ROLES,
        "/people/new /people/renew /people/move /people/{id}/renew /people/{id}/access": RECEPTION_ROLES,
        "/people/{id}/name /people/{id}/suspend": RECEPTION_ROLES,
        "/people/{id}/hand /people/{id}/card /people/{id}/card/keep /people/{id}/pin": RECEPTION_ROLES,
        "/people/{id}/remove /people/{id}/stop /people/{id}/allow-code": RECEPTION_ROLES,
        "/log/export /log/verify": AUDIT_ROLES,
        "/door/end-lockdown /people/{id}/resume /people/{id}/erase /people/{id}/export": MANAGER_ROLES,
        "/door/resume-hours /people/export": MANAGER_ROLES,
        "/import/cancel /import/forget": MANAGER_ROLES,
        "/people/{id}/card/typed /import/upload /import/plan /import/apply": MANAGER_ROLES,
        "/rules/rename": MANAGER_ROLES,
        "/rules/group /rules/schedule /rules/holiday /rules/remove /rules/open-hours": MANAGER_ROLES,
    },
}
ROLES_BY_ROUTE = {
    (method, path): allowed_roles
    for method, rows in EXPECTED_PERMISSIONS.items()
    for paths, allowed_roles in rows.items()
    for path in paths.split()
}


def test_expected_permissions_cover_every_route():
    registered_routes = {(method, route.path) for route in router.routes for method in route.methods}
    assert registered_routes == {*ROLES_BY_ROUTE, ("GET", "/sign-in"), ("POST", "/sign-in")}


@pytest.mark.parametrize("role", [*ROLES, None])
def test_every_route_allows_only_its_roles(demo, client_factory, role):
    """Send each form as `role` with an unknown field, so that an authorised request gets 400.

    No request may change the roster.
    """
    client, person_id = client_factory(role), demo.get_person(20).id
    initial_revision = demo.site.roster.get_revision()
    for (method, path), allowed_roles in ROLES_BY_ROUTE.items():
        path = path.format(id=person_id)
        response = client.get(path) if method == "GET" else client.post_form(path, nonsense="1")
        if role is None:
            assert (response.status_code, response.headers["location"]) == (303, "/sign-in"), path
        else:
            allowed_status = 200 if method == "GET" else 400
            assert response.status_code == (allowed_status if role in allowed_roles else 403), path
        assert "default-src 'none'" in response.headers["content-security-policy"]
    assert demo.site.roster.get_revision() == initial_revision


def test_real_site_has_no_simulator(demo, tmp_path):
    def get_manager_routes(site):
        build_app(state := BackendState(site))
        return set(state.list_allowed_routes("manager", site))

    with Site.create(tmp_path / "real") as real_site:
        assert get_manager_routes(demo.site) - get_manager_routes(real_site) == {"POST /simulator/actions"}


def test_reception_grants_only_delegated_groups(demo, client_factory):
    reception_client = client_factory("reception")
    member_person_id, staff_id = demo.get_person(21).id, demo.get_person(23).id
    all_doors_id = people.add_person(demo.site, "test", "Master key", everywhere=True).id
    two_factor_id = people.add_person(
        demo.site, "test", "Two things", groups=["Members"], method="code+hand"
    ).id
    plan = member_import.build_plan(
        demo.site, "list.csv", b"Name,Group\nNo id,Members", member_import.ImportOptions()
    )
    member_import.apply_plan(demo.site, "test", plan)
    imported_id = demo.site.roster.get_person_by_name("No id").id
    initial_revision = demo.site.roster.get_revision()
    requests = [
        ("/people/new", {"name": "Me", "groups": "Staff"}),
        ("/people/new", {"name": "Me", "groups": ["Members", "sTAFF "]}),
        ("/people/new", {"name": "Me", "groups": "Members", "member": "D999"}),
        (
            f"/people/{member_person_id}/access",
            {"groups": "Staff"},
        ),
        (
            f"/people/{member_person_id}/access",
            {"everywhere": "true"},
        ),
        (f"/people/{member_person_id}/name", {"name": "Me", "member": "D999"}),
        (f"/people/{imported_id}/name", {"name": "The next manager"}),
        (
            f"/people/{two_factor_id}/access",
            {"groups": "Members"},
        ),
        ("/door/hold", {"minutes": 0}),
        ("/door/hold", {"minutes": 61}),
    ]
    for person_id in (staff_id, all_doors_id):
        requests += [
            (f"/people/{person_id}/pin", {}),
            (f"/people/{person_id}/allow-code", {}),
            (f"/people/{person_id}/card", {}),
            (f"/people/{person_id}/hand", {"consent": "form", "agreed": "true"}),
            (f"/people/{person_id}/name", {"name": "Me"}),
            (
                f"/people/{person_id}/access",
                {"groups": "Members"},
            ),
        ]
    for path, fields in requests:
        response = reception_client.post_form(path, **fields)
        assert response.status_code == 400 and "Only a manager" in response.text, (path, fields)
    assert demo.site.roster.get_revision() == initial_revision
    assert reception_client.post_form(f"/people/{all_doors_id}/suspend").status_code == 303
    assert demo.get_last_event("person_suspended").actor == "console:reception"


def test_person_page_masks_card_number(demo, client_factory):
    person = demo.get_person(24)
    page = client_factory("manager").get(f"/people/{person.id}").text
    assert (
        "Card ending in 24<" in page
        and person.card not in page
        and get_card_number(24).lstrip("0") not in page
    )
