"""The base of every method's settings: a frozen dataclass whose values are checked against their annotations."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cache
from typing import Annotated, Any, Self, TypeVar, get_origin, get_type_hints

from pydantic import BeforeValidator, Field, TypeAdapter, ValidationError

from unspur.errors import InputError, listing

T = TypeVar("T")


def as_tuple(value: Any) -> tuple[Any, ...]:
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(value) if isinstance(value, list | tuple | range) else (value,)


Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
NotNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(gt=0, le=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
AnyNumberOf = Annotated[tuple[T, ...], BeforeValidator(as_tuple)]
Several = Annotated[tuple[T, ...], Field(min_length=1), BeforeValidator(as_tuple)]


@dataclass(frozen=True)
class Settings:
    """Text, as a command line gives it, is converted to each field's type."""

    def __post_init__(self) -> None:
        for name, adapter in self._adapters().items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, adapter.validate_python(value))
            except ValidationError as error:
                rule = error.errors()[0]["msg"].removeprefix("Input ").removeprefix("Value ").partition(", unable")[0]
                raise InputError(
                    f"The setting {name} {rule.replace(' after validation', '')}, not {value!r}."
                ) from error

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def trials(cls, values: Mapping[str, Any]) -> list[Self]:
        """Settings for every combination, where a list is given for a setting that takes one value."""
        if unknown := values.keys() - set(cls.names()):
            raise InputError(f"There is no setting {listing(sorted(unknown))}; there are {listing(cls.names(), 30)}.")
        hints = get_type_hints(cls)
        choices = [
            [value] if get_origin(hints[name]) is tuple else as_tuple(value) or [None] for name, value in values.items()
        ]
        return [cls(**dict(zip(values, each, strict=True))) for each in itertools.product(*choices)]

    @classmethod
    @cache
    def _adapters(cls) -> dict[str, TypeAdapter[Any]]:
        hints = get_type_hints(cls, include_extras=True)
        return {name: TypeAdapter(hints[name]) for name in cls.names()}
