"""Creation, opening and maintenance of a site's data directory."""

from edge.site.site import Site

__all__ = ["Site"]
