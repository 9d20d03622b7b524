"""The subprocess of a `Job`. It prints state updates as JSON lines, and exits when standard input closes.

The keys of an update are the fields of the task's `JobStatus` subclass, except for `card_number` and
`unconfirmed_doors`.
"""

import json
import logging
import os
import sys
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from edge import privileges
from edge.backend.confirmation import collect_unconfirmed_doors
from edge.domain.progress import ignore_progress
from edge.errors import HandgateError
from edge.site import Site

_CARD_TIMEOUT_SECONDS = 60


def report_state(**state: object) -> None:
    print(json.dumps(state), flush=True)


def run_enrolment(
    site: Site, actor: str, person_id: str, consent: str, replace: bool, is_restricted: bool
) -> dict[str, Any]:
    """Enrol a hand of `person_id` at the box, and record the consent statement `consent`.

    If `replace` is true, the hand may replace an enrolled hand of the same side. If `is_restricted` is true,
    check the restrictions on the reception role inside the transaction.
    """
    from edge.operations.access import require_precondition
    from edge.operations.enrolment import EnrolmentBatch, guided
    from edge.operations.enrolment.preview import EnrolmentPreview
    from edge.operations.reception import check_recipients

    def report_preview(preview: EnrolmentPreview) -> None:
        outline, height, advice, accepted_count, required_count = preview
        report_state(
            outline=outline,
            outline_height=height,
            advice=advice,
            accepted_count=accepted_count,
            required_count=required_count,
        )

    def check_permission() -> None:
        check_recipients(site, [person_id])

    enrolment = EnrolmentBatch(site, actor, consent, "replace" if replace else "add-hand")
    guided.run_guided_enrolment(
        enrolment, site, person_id, lambda text: report_state(prompt=text), report_preview
    )
    with require_precondition(site, check_permission) if is_restricted else nullcontext():
        return {"enrolled_side": enrolment.commit()[0].hand.side, "outline": []}


def run_card_read(site: Site, person_id: str) -> dict[str, Any]:
    """Wait for a card at the reader, and return the card number as a state update.

    `person_id` is unused here. The routes read it from `Job.fields` to find a person's job.
    """
    from edge.operations.credentials import read_card

    return {"card_number": read_card(site, _CARD_TIMEOUT_SECONDS, lambda: report_state(is_listening=True))}


def run_log_verification(site: Site) -> dict[str, Any]:
    from edge.operations import log

    log.verify_site_log(site, ignore_progress)  # This stores the result.
    return {}


def run_doctor(site: Site, actor: str) -> dict[str, Any]:
    from edge.tools.commissioning.doctor import run_checks

    list(run_checks(site, actor, 0, lambda _: None))  # This stores the outcomes.
    return {}


def _exit_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def main(data_directory: str, task_name: str) -> None:
    privileges.switch_to_site_owner(Path(data_directory), load_kernels=task_name in ("enrol", "doctor"))
    fields = json.loads(sys.stdin.readline())
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    tasks: dict[str, Any] = {
        "enrol": run_enrolment,
        "card": run_card_read,
        "verify": run_log_verification,
        "doctor": run_doctor,
    }
    on_settings_fallback = None if task_name == "doctor" else logging.warning  # The doctor may open the box.
    with Site(Path(data_directory), on_settings_fallback=on_settings_fallback) as site:
        try:
            result = tasks[task_name](site, **fields)
        except (HandgateError, OSError) as error:
            result = {"error": str(error)}
        result["unconfirmed_doors"] = collect_unconfirmed_doors(site)
        finished_at = site.clock.now().astimezone(site.zone)
        report_state(**result, is_done=True, finished_at=finished_at.isoformat())


if __name__ == "__main__":
    main(*sys.argv[1:])
