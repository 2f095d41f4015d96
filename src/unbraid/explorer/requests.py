"""The bodies that the routes accept."""

from typing import Annotated

from pydantic import Base64Bytes, BaseModel, ConfigDict, Field


class Body(BaseModel):
    """A misspelt field is an error, not a default."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Source(Body):
    """One image: a row of the data, or the bytes of an image file."""

    row: int | None = None
    data: Base64Bytes | None = None


class Upload(Body):
    data: Base64Bytes


class One(Body):
    image: Source


class Search(One):
    factor: str | None = None
    k: Annotated[int, Field(ge=1, le=100)] = 5


class Edit(One):
    values: dict[str, str | float]
    strength: float = 1


class Identify(One):
    false_match_rate: float = 0.05
    k: Annotated[int, Field(ge=1, le=100)] = 3


class Two(Body):
    a: Source
    b: Source


class Verify(Two):
    factor: str | None = None
    threshold: float | None = None


class Swap(Two):
    shares: dict[str, float]


class Analogy(Two):
    c: Source
