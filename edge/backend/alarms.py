"""The route that acknowledges alarms. Every page's layout lists them."""

from pydantic import Field

from edge.backend.models import RequestModel
from edge.backend.permissions import ReceptionOrManager
from edge.backend.routing import create_router
from edge.operations import alarms

router = create_router(None)  # The counts in a request are its version.


class AlarmAcknowledgement(RequestModel):
    seen: str = Field(pattern=r"^\w+:[0-9]{1,15}( \w+:[0-9]{1,15})*$")  # Each alarm's ID:COUNT, as displayed.


@router.post("/alarm-acknowledgements")
def acknowledge_alarms(context: ReceptionOrManager, body: AlarmAcknowledgement) -> None:
    references = (reference.split(":") for reference in body.seen.split())
    alarms.acknowledge_alarms(context.site, context.actor, {id: int(count) for id, count in references})
