"""The base class and parameter types of the texture descriptors."""

from abc import abstractmethod
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from models.capture import Image

Float32Array = NDArray[np.float32]


def _validate_odd_length(length: int) -> int:
    if length % 2 == 0:
        raise ValueError(f"must be odd so that there is a centre pixel, got {length}")
    return length


LineLength = Annotated[int, Field(ge=3, le=41), AfterValidator(_validate_odd_length)]
Radius = Annotated[int, Field(ge=1, le=10)]


class Descriptor(BaseModel):
    """A texture descriptor. Its fields are parameters that default to the published values for CASIA-MS."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @abstractmethod
    def __call__(self, region: Image) -> Float32Array:
        """Return a non-negative code for each pixel of `region`, with borders replicated."""
