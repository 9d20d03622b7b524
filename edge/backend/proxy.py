"""The route that gives the `[console]` settings to the web server, which cannot read config.toml."""

from edge.backend.permissions import Anonymous
from edge.backend.routing import create_router
from edge.domain.settings.transport import ConsoleSettings

router = create_router(None)


@router.get("/proxy")
def get_proxy_settings(context: Anonymous) -> ConsoleSettings:
    return context.site.config.console
