"""The root settings model, and its `[recognition]` and `[storage]` tables."""

from pydantic import Field

from edge.domain.settings.box import BoxSettings
from edge.domain.settings.door import DoorSettings
from edge.domain.settings.section import Section
from edge.domain.settings.transport import ConsoleSettings, MqttSettings, OsdpSettings


class RecognitionSettings(Section):
    false_admission_rate: float = Field(
        default=1e-4,
        ge=1e-9,
        le=1e-2,
        description="How often one presentation of a stranger's hand may open the door: 0.0001 is 1 in "
        "10,000. It covers both lights, every retry and everyone enrolled.",
    )


class StorageSettings(Section):
    keys: str = Field(
        default="keys",
        min_length=1,
        description="The directory of key files, relative to this file or absolute. On the SD card, a thief "
        "gets the keys with the data. To change it, stop the daemon and move the files too.",
    )
    keep_events_days: int = Field(
        default=730, ge=1, le=36500, description="Events older than this are pruned from the log."
    )
    keep_unused_hands_days: int = Field(
        default=1095,
        ge=1,
        le=36500,
        description="A person's templates are destroyed once they have not been used for this long.",
    )


class Config(Section):
    door: DoorSettings = Field(default_factory=DoorSettings)
    box: BoxSettings = Field(default_factory=BoxSettings)
    recognition: RecognitionSettings = Field(default_factory=RecognitionSettings)
    storage: StorageSettings = Field(default_factory=StorageSettings)
    osdp: OsdpSettings = Field(default_factory=OsdpSettings)
    mqtt: MqttSettings = Field(default_factory=MqttSettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
