"""Typed settings, parsed from TOML or from ``--set KEY=VALUE``."""

import tomllib
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Self

import pydantic

from .errors import SettingError, build_unknown_choice_error


class Settings(pydantic.BaseModel):
    """The base class of immutable, validated settings.

    Declare each setting as an annotated field. The docstring under a field is its help text. Unknown keys,
    NaN and infinity are rejected. For the command line, a tuple field also accepts the string ``a,b`` or a
    single number, and a dict field accepts the string ``a:1,b:2``.
    """

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False, defer_build=True
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _split_text(cls, value: object, info: pydantic.ValidationInfo) -> object:
        containers = _collect_origins(cls.model_fields[str(info.field_name)].annotation)
        if isinstance(value, str) and containers & {tuple, dict}:
            items = [item.strip() for item in value.split(",") if item.strip()]
            if tuple in containers:
                return items
            if all(":" in item for item in items):
                pairs = (item.rsplit(":", 1) for item in items)
                return {key.strip(): text.strip() for key, text in pairs}
        return [value] if tuple in containers and isinstance(value, int | float) else value

    @classmethod
    def parse(cls, values: Mapping[str, Any], *, section: str = "") -> Self:
        """Validate a mapping of settings.

        Parameters
        ----------
        values
            The values by field name. Omitted fields take their defaults.
        section
            The recipe table that `values` came from. Errors name a setting as ``section.key``.

        Returns
        -------
        Self
            The validated settings.

        Raises
        ------
        SettingError
            If a key is unknown, a required key is missing, or a value is invalid.
        """
        prefix = f"{section}." if section else ""
        if not isinstance(values, Mapping):
            raise SettingError(f"{section} is a table of settings, not a value. Write {prefix}KEY=VALUE.")
        for key in values:
            if key not in cls.model_fields:
                raise build_unknown_choice_error(f"{section} setting".strip(), key, cls.model_fields)
        try:
            return cls.model_validate(values)
        except pydantic.ValidationError as error:
            detail = error.errors()[0]
            key = prefix + ".".join(str(part) for part in detail["loc"][:1])
            if detail["type"] == "missing":
                raise SettingError(f"The setting {key} is required: add --set {key}=VALUE.") from None
            cause = detail["msg"].removeprefix("Value error, ").rstrip(".")
            subject = f"The setting {key} = {detail['input']!r}" if detail["loc"] else f"A {section} setting"
            raise SettingError(f"{subject} is not valid: {cause}.") from None


def _collect_origins(annotation: object) -> set[object]:
    """Return the generic origins of an annotation, such as `tuple`, looking inside unions and aliases."""
    if isinstance(annotation, typing.TypeAliasType):
        return _collect_origins(annotation.__value__)
    origin = typing.get_origin(annotation)
    if origin in (typing.Union, typing.Annotated):
        return set().union(*map(_collect_origins, typing.get_args(annotation)))
    return {origin}


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Parse ``KEY=VALUE`` strings. A value remains a string unless it is a TOML array, table or string."""
    values: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not key or not equals:
            raise SettingError(f"--set {assignment!r} is not KEY=VALUE, such as texture.scales=3,5.")
        try:
            values[key] = tomllib.loads(f"v = {text}")["v"] if text.startswith(("[", "{", '"')) else text
        except tomllib.TOMLDecodeError as error:
            raise SettingError(f"--set {assignment!r} is not valid TOML: {error}.") from None
    return values
