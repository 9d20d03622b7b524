"""The parser for method specifications of the form DESCRIPTOR-NETWORK[-LIGHT][:option=value,...]."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from models.capture import LIGHTS, Light
from models.descriptors.base import Descriptor
from models.descriptors.catalogue import DESCRIPTORS
from models.evaluation.trials import EvaluationError
from models.segmentation.hand import FINGER_NAMES

FingerName = Literal["thumb", "index", "middle", "ring", "little"]
_METHOD_PATTERN = re.compile(
    r"(?P<descriptor>.+?)-(?:rpnn|(?P<network>pnn|flfpnn|fcfnn)-(?P<light>blue|white))"
)
_WHITE_LIGHT_DEFAULTS: dict[str, dict[str, object]] = {"spc": {"length": 9}}  # section 5.2 of the paper


class MethodOptions(BaseModel):
    """The method options that are not descriptor parameters. docs/methods.md describes each option."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    segmentation: Literal["arfs", "rfs"] = "arfs"
    knuckle: bool = True
    fingers: int = Field(ge=4, le=5)
    resize: Literal["before", "after"] = "before"
    block: int = Field(5, ge=2, le=150)
    without: tuple[FingerName, ...] = ()
    missing: FingerName | None = None
    part: Literal["distal", "intermediate", "whole"] = "whole"
    salvage: bool = False
    train: int | None = Field(None, ge=2)
    cross: bool = False

    @property
    def used_fingers(self) -> tuple[str, ...]:
        return tuple(finger for finger in FINGER_NAMES[-self.fingers :] if finger not in self.without)

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if not self.used_fingers:
            raise ValueError(f"without={'+'.join(self.without)} excludes every finger")
        if self.missing and self.missing not in self.used_fingers:
            raise ValueError(f"missing={self.missing} is not among the fingers used")
        if (self.missing, self.part) == ("thumb", "intermediate"):
            raise ValueError("part=intermediate is invalid for missing=thumb, which has no such phalanx")
        if not self.missing and (self.salvage or self.part != "whole"):
            raise ValueError("part and salvage need missing=FINGER")
        if self.cross and self.train:
            raise ValueError(f"cross always trains on five of six samples: remove train={self.train}")
        return self


class Method(BaseModel):
    """A parsed method. `candidates` lists, for each light, the descriptors that validation chooses among."""

    model_config = ConfigDict(frozen=True)

    name: str
    network: str
    candidates: dict[Light, tuple[Descriptor, ...]]
    options: MethodOptions


def parse_method(text: str) -> Method:
    """Parse the specification `text`, ignoring case and whitespace. Raise `EvaluationError` if invalid."""
    normalised_text = "".join(text.lower().split())
    name, _, settings_text = normalised_text.partition(":")
    match = _METHOD_PATTERN.fullmatch(name)
    if not match or match["descriptor"] not in DESCRIPTORS:
        raise EvaluationError(
            f"unknown method {text}: give door, DESCRIPTOR-rpnn, or DESCRIPTOR-pnn, -flfpnn or -fcfnn "
            f"followed by -blue or -white; the descriptors are {', '.join(DESCRIPTORS)}"
        )
    descriptor_name, network = match["descriptor"], match["network"] or "rpnn"
    parameters, options = _parse_settings(text, settings_text, descriptor_name)
    defaults = {"fingers": 4 if network in ("pnn", "rpnn") else 5}
    lights = [light for light in LIGHTS if match["light"] in (light, None)]
    try:
        return Method(
            name=normalised_text,
            network=network,
            candidates={light: _build_candidates(descriptor_name, light, parameters) for light in lights},
            options=MethodOptions.model_validate(defaults | options),
        )
    except ValidationError as error:
        first_error = error.errors()[0]
        message_parts = [*map(str, first_error["loc"][:1]), first_error["msg"].removeprefix("Value error, ")]
        raise EvaluationError(f"method {text}: {': '.join(message_parts)}") from None


def _parse_settings(
    text: str, settings_text: str, descriptor_name: str
) -> tuple[dict[str, object], dict[str, object]]:
    """Split `settings_text` into (parameters of the descriptor `descriptor_name`, method options).

    `text` is for error messages.
    """
    descriptor_fields = DESCRIPTORS[descriptor_name].model_fields
    parameters: dict[str, object] = {}
    options: dict[str, object] = {}
    for setting in filter(None, settings_text.split(",")):
        key, separator, value = setting.partition("=")
        if key not in descriptor_fields and key not in MethodOptions.model_fields:
            valid_keys = ", ".join([*descriptor_fields, *MethodOptions.model_fields])
            raise EvaluationError(f"method {text}: {key} is not one of {valid_keys}")
        if key in parameters or key in options:
            raise EvaluationError(f"method {text}: {key} is given twice")
        effective_value = value if separator else "yes"
        (parameters if key in descriptor_fields else options)[key] = (
            effective_value.split("+") if key == "without" else effective_value
        )
    return parameters, options


def _build_candidates(
    descriptor_name: str, light: Light, parameters: dict[str, object]
) -> tuple[Descriptor, ...]:
    published_defaults = _WHITE_LIGHT_DEFAULTS.get(descriptor_name, {}) if light == "white" else {}
    tune_weight = descriptor_name == "ellbp" and "v1" not in parameters
    parameter_grid: list[dict[str, object]] = (
        [{"v1": tenths / 10} for tenths in range(1, 10)] if tune_weight else [{}]
    )
    return tuple(
        DESCRIPTORS[descriptor_name].model_validate(published_defaults | grid_point | parameters)
        for grid_point in parameter_grid
    )
