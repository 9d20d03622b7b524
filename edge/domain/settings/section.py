"""The base class of the settings tables."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """An immutable table that rejects unknown keys. Field descriptions become comments in `config.toml`."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
