"""The console's routes and form fields, over HTTPS."""

import re
from collections import defaultdict
from urllib.parse import parse_qs

from edge.site import Site
from tests.interfaces.pinning import assert_pinned, mask_ids
from tests.support.console import PASSWORD, manager_session
from tests.support.daemon import enrol_drawn_hand
from tests.support.polling import wait_until
from tests.support.storage import run_cli

COMMON_FIELDS = {"submission", "version", "loaded"}
PAGES = """
/ /pulse /people?q=hand&group=staff&show=&page=1 /people /people/new /people/visitor /import /rules /health
/people/{id}?at=2090-01-01T10:00&door=front /people/{id}/hand /people/{id}/card /account
/sign-in?after=password /log?types=denied&person=Hand+1&since=2020-01-01&until=2090-01-01&door=front
"""
# Every POST route with all of its fields. A renamed field fails, because unknown fields are rejected.
# A placeholder in braces takes the value of the form field of that name on the latest page.
REQUESTS = f"""
POST /rules/schedule name=office&new=true{"&hours=09:00-10:00" * 8}
POST /rules/group name=staff&doors=front&all_doors=false&schedule=office&reception=true&new=true
POST /rules/holiday name=Christmas&first=2030-12-25&last=2030-12-26&yearly=true
POST /rules/open-hours schedule=office&unattended=false
POST /people/new name=Visitor&member=7&groups=staff&expires=2090-01-01&expires_time=10:00&credential=none
POST /people/new name=Visitor&groups=staff&starts=2089-12-31&expires=2090-01-01&credential=pin&visitor=true
GET /people/{{id}}
POST /people/{{id}}/access groups=staff&everywhere=false&method=hand&starts=2020-01-01\
&starts_time=10:00&expires=2090-01-01&expires_time=10:00
POST /people/renew length=%2B1y&ids=&all_found=true&include_short=true&q=&group=&show=
POST /people/move from_group=staff&to_group=&ids=&all_found=true&q=visitor&group=&show=
POST /people/export q=&group=&show=visitors
GET /people/{{id}}
POST /people/{{id}}/renew length=%2B1y
POST /people/{{id}}/name name=Hand+1&member=1
POST /people/{{id}}/pin
POST /people/{{id}}/card/typed number=0001000001&format=26
GET /people/{{id}}
POST /people/{{id}}/allow-code
POST /door/hold minutes=1
GET /
POST /door/end-hold
POST /door/resume-hours
POST /door/release
POST /door/lockdown all_doors=false
GET /
POST /door/end-lockdown all_doors=false
POST /people/{{id}}/suspend
GET /people/{{id}}
POST /people/{{id}}/resume
POST /people/{{id}}/export
POST /log/export types=denied&person=Hand+1&since=2020-01-01&until=2090-01-01&door=front
"""
FINAL_REQUESTS = f"""
POST /import/plan fields=name&sync=false&match_names=true&dates=day-first&encoding=&format=26
GET /import
POST /import/apply plan={{plan}}&whole=true
POST /import/cancel
GET /import
POST /import/forget
POST /alarms/acknowledge seen={{seen}}
POST /people/{{id}}/card/keep format=26
POST /people/{{id}}/hand consent=form&agreed=true&replace=true
GET /people/{{id}}/hand
POST /people/{{id}}/stop
POST /log/verify
POST /health/check
POST /people/{{id}}/remove kind=pin&which=
POST /people/{{id}}/erase name=Hand+1
POST /rules/rename kind=schedule&name=office&new_name=daytime
POST /rules/remove kind=holiday&name=Christmas
POST /account/password old={PASSWORD}&new=other {PASSWORD}&again=other {PASSWORD}
"""


class FormRecorder:
    """A client that records the field names of every form in the pages that it fetches."""

    def __init__(self, browser, person):
        self.browser, self.person, self.values, self.forms = browser, person, {}, defaultdict(set)

    def get_page(self, path):
        response = self.browser.get(self.fill_placeholders(path))
        assert response.status_code == 200, (path, response.text)
        for action, body in re.findall(r'(?s)<form[^>]* action="([^"]+)"(.*?)</form>', response.text):
            self.forms[mask_ids(action)].update(set(re.findall(r' name="(\w+)"', body)) - COMMON_FIELDS)
        # A button with a `formaction` submits its own name and the fields of the page's search form.
        for action, name in re.findall(r' formaction="([^"]+)"[^>]* name="(\w+)"', response.text):
            self.forms[action] |= self.forms[response.url.path] | {name}
        self.values |= dict(re.findall(r'name="(\w+)" value="([^"]*)"', response.text))
        return response.text

    def fill_placeholders(self, text):
        return text.format_map(self.values | {"id": self.person})

    def send_requests(self, requests):
        for line in requests.strip().splitlines():
            method, path, body = f"{line} ".split(" ", 2)
            if method == "GET":
                self.get_page(path)
                continue
            fields = parse_qs(self.fill_placeholders(body.strip()), keep_blank_values=True)
            response = self.browser.post_form(self.fill_placeholders(path), **fields)
            assert response.status_code == (200 if path.endswith("/export") else 303), (line, response.text)


def test_routes_and_form_fields(tmp_path):
    # `submit_card` is retried until the reader is ready, and the retries must not cause a long throttling
    # delay.
    settings = {"door.unlock_seconds": 0.05, "door.wait_seconds": 0}
    with Site.create(tmp_path / "site", simulated=True, settings=settings) as site:
        person = enrol_drawn_hand(site, 1)
        with manager_session(site) as (harness, browser):
            recorder = FormRecorder(browser, person)
            recorder.send_requests(REQUESTS)
            for path in PAGES.split():
                recorder.get_page(path)
            # A 400 proves that `page` exists, because an unknown query parameter would be ignored.
            assert browser.get("/people?page=0").status_code == 400

            run_cli(site.path, "code", "set", person, "--duress", stdin="48151624")
            harness.enter_code("48151624")
            wait_until(lambda: 'action="/alarms/acknowledge"' in recorder.get_page("/"))
            recorder.send_requests("POST /people/{id}/card")
            wait_until(lambda: submit_card(recorder), 60)
            upload = browser.post_form("/import/upload", files={"file": ("list.csv", b"Name\nMember H")})
            assert upload.status_code == 303
            recorder.send_requests(FINAL_REQUESTS)

            assert browser.sign_in("boss", f"other {PASSWORD}").status_code == 303
            assert "__Host-handgate" in browser.cookies
            recorder.send_requests("POST /sign-out everywhere=true")
    assert_pinned("forms.txt", recorder.forms)


def submit_card(recorder):
    """Present an unknown card at the reader. Return whether the console offers to store the card."""
    recorder.send_requests("POST /simulator action=code&code=0001000002&on=false&hand=1")
    return "/card/keep" in recorder.get_page("/people/{id}/card")
