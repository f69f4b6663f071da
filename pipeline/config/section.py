"""Define the base class of a recipe's sections, and the value types that several sections use."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

# The upper bounds keep a typo from overflowing a 32-bit column.
Count = Annotated[int, Field(ge=0, le=1_000_000_000)]
Size = Annotated[int, Field(ge=1, le=1_000_000)]
Share = Annotated[float, Field(ge=0, lt=1)]
Bound = Annotated[float, Field(ge=0, le=1)]
Address = Annotated[str, Field(pattern=r"^https?://.")]


def split_at_commas(names: Any) -> Any:
    """Parse a list that was typed as text after --set."""
    if not isinstance(names, str):
        return names
    return [name.strip().strip("\"'") for name in names.strip("[]").split(",") if name.strip()]


Names = Annotated[tuple[str, ...], BeforeValidator(split_at_commas)]


class Section(BaseModel):
    """A section is one table of a recipe. It is immutable, and refuses unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
