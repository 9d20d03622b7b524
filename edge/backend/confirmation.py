"""The wait for other doors to confirm a revocation made by a request or a job."""

from collections.abc import Sequence

from edge.operations.confirmation import wait_for_confirmation
from edge.site import Site

_TIMEOUT_SECONDS = 1.0  # Short, because the page removes its warning when a late confirmation arrives.


def collect_unconfirmed_doors(site: Site) -> Sequence[str]:
    """If access was just revoked through `site`, wait briefly and return the unconfirmed doors."""
    recipients = site.pop_revocation_recipients()
    return wait_for_confirmation(site, recipients, _TIMEOUT_SECONDS).unconfirmed_doors if recipients else ()
