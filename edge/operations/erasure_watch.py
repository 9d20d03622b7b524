"""Detection of erasures, for a front end that holds personal data in memory."""

from edge.site import Site


class ErasureWatch:
    """Detects whether anyone at `site` is erased after this object is created."""

    def __init__(self, site: Site) -> None:
        self._revision = site.roster.get_revision()
        self._pending_ids = self._list_erased_ids(site)

    def has_new_erasure(self, site: Site) -> bool:
        return bool(self._list_erased_ids(site) - self._pending_ids)

    def _list_erased_ids(self, site: Site) -> set[str]:
        with site.roster.effective_snapshot():
            return set(site.roster.list_erased_ids(self._revision))
