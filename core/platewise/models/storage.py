"""The model directory: ``model.json``, and the data files that it lists with their hashes.

Each data file has its hash in its name, and ``model.json`` is replaced last. The directory therefore always
contains a complete model, either the old or the new one. Other files in it are not modified.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

import pydantic
import safetensors.numpy

from .._utils.files import PARTIAL_SUFFIX, atomic_path
from .._utils.write_errors import translate_os_errors
from ..errors import InputError, SettingError, WriteError
from ..recipes.registry import Registry
from .model import Model, Trained

FORMAT = "platewise-model"
FORMAT_VERSION = 1
MANIFEST_NAME = "model.json"
ARRAYS_NAME = "arrays.safetensors"
MODEL_CACHE_SIZE = 8

_DATA_FILE_PATTERN = re.compile(r"[\w-]+\.([0-9a-f]{12})\.\w+")


class _Manifest(pydantic.BaseModel):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    kind: str
    kind_version: int
    summary: str
    settings: dict[str, Any]
    channels: tuple[str, ...]
    pixel_size: float | None
    validation: dict[str, Any]
    preprocessing: dict[str, Any]
    sha256: dict[
        Annotated[str, pydantic.Field(pattern=r"^[\w-]+\.\w+$")],
        Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{64}$")],
    ]

    def get_file_name(self, name: str) -> str:
        return name.replace(".", f".{self.sha256[name][:12]}.")


@dataclass(frozen=True)
class SavedModel:
    """A model loaded from its directory."""

    folder: Path
    """The model directory."""
    model: Model
    """The kind of model, with the settings that it was trained with."""
    trained: Trained
    """The result of training."""
    digest: str
    """A hash of the model's content, for the `Step.identity` of a step that uses it."""


def resolve_model_directory(name: str | Path) -> Path:
    """Return the path `name` or, if it does not exist, the bundled model of the kind with that name."""
    kind = (
        None if Path(name).exists() else Registry.from_entry_points().get_step_classes("model").get(str(name))
    )
    return Path(kind.shipped if kind and kind.shipped else name)


def validate_model_destination(directory: Path) -> None:
    """Raise `SettingError` unless `directory` is absent, is empty, or contains a model or part of one."""
    if not directory.exists():
        return
    if directory.is_dir():
        if all(path.name.endswith(PARTIAL_SUFFIX) or _is_data_file(path) for path in directory.iterdir()):
            return
        manifest_path = directory / MANIFEST_NAME
        if manifest_path.is_file() and FORMAT.encode() in manifest_path.read_bytes():
            return
    raise SettingError(f"{directory} exists and is not a model. Set --out to a new or empty directory.")


def save_model(directory: Path, model: Model, trained: Trained) -> None:
    """Write a model to `directory`, replacing any model that is there."""
    validate_model_destination(directory)
    # safetensors writes an array's buffer in memory order.
    arrays = {name: array.copy(order="C") for name, array in trained.arrays.items()}
    files = {**trained.files, ARRAYS_NAME: safetensors.numpy.save(arrays)}
    manifest = _Manifest(
        kind=model.name,
        kind_version=model.version,
        summary=trained.summary,
        settings=model.model_dump(mode="json"),
        channels=trained.channels,
        pixel_size=trained.pixel_size,
        validation=dict(trained.validation),
        preprocessing=dict(trained.preprocessing),
        sha256={name: hashlib.sha256(content).hexdigest() for name, content in files.items()},
    )
    contents = {manifest.get_file_name(name): content for name, content in files.items()}
    manifest_json = manifest.model_dump_json(indent=1, fallback=lambda value: value.tolist())
    contents[MANIFEST_NAME] = manifest_json.encode()
    obsolete = [path for path in directory.glob("*") if path.name not in contents and _is_data_file(path)]
    added = [directory / name for name in contents if not (directory / name).exists()]
    try:
        for name, content in contents.items():
            with translate_os_errors(directory / name), atomic_path(directory / name) as partial_path:
                partial_path.write_bytes(content)
    except WriteError:
        for path in added:
            path.unlink(missing_ok=True)
        raise
    for path in obsolete:
        path.unlink()


def load_model(directory: str | Path, *, kind: str | None = None) -> SavedModel:
    """Load a model and verify the hashes of its files.

    Parameters
    ----------
    directory
        Model directory that `train` wrote.
    kind
        Required kind of model. If None, any kind is accepted.

    Returns
    -------
    SavedModel
        The training settings, the result of training and the content hash.

    Raises
    ------
    InputError
        If `directory` is not a model, or the model is corrupt, has an unsupported version, is not of `kind`,
        or needs a plugin that is not installed.
    """
    directory = Path(directory)
    manifest = _read_manifest(directory)
    _validate_kind(directory, manifest.kind, kind)
    try:
        model_class = Registry.from_entry_points().get_step_class("model", manifest.kind)
    except SettingError as error:
        raise InputError(f"The model {directory} needs a plugin that is not installed. {error}") from None
    _validate_version(directory, manifest.kind_version, model_class.version)
    try:
        model = model_class.parse(manifest.settings)
    except SettingError as error:
        raise _build_corruption_error(directory, str(error).rstrip(".")) from None

    files = {name: _read_data_file(directory, manifest, name) for name in manifest.sha256}
    if ARRAYS_NAME not in files:
        raise _build_corruption_error(directory, f"{MANIFEST_NAME} does not list {ARRAYS_NAME}")
    trained = Trained(
        arrays=safetensors.numpy.load(files.pop(ARRAYS_NAME)),
        files=files,
        **manifest.model_dump(include={"preprocessing", "channels", "pixel_size", "validation", "summary"}),
    )
    digest = hashlib.sha256(manifest.model_dump_json().encode()).hexdigest()
    return SavedModel(directory, model, trained, digest)


def load_cached_model(directory: Path, *, kind: str | None = None) -> SavedModel:
    """Return `load_model` of `directory`, cached in this process until the manifest changes."""
    manifest = _read_manifest(directory)
    _validate_kind(directory, manifest.kind, kind)
    return _load_model_revision(directory.resolve(), manifest.model_dump_json())


@lru_cache(MODEL_CACHE_SIZE)
def _load_model_revision(directory: Path, manifest_json: str) -> SavedModel:
    """Load the model in `directory`. `manifest_json` is only a cache key."""
    return load_model(directory)


def _is_data_file(path: Path) -> bool:
    # A user's notes.202601011200.txt also matches the pattern, so the hash is compared too.
    if not (match := _DATA_FILE_PATTERN.fullmatch(path.name)) or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().startswith(match[1])


def _read_data_file(directory: Path, manifest: _Manifest, name: str) -> bytes:
    path = directory / manifest.get_file_name(name)
    if not path.is_file():
        raise _build_corruption_error(directory, f"{path.name} is missing")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != manifest.sha256[name]:
        raise _build_corruption_error(directory, f"{path.name} does not match its hash in {MANIFEST_NAME}")
    return content


def _read_manifest(directory: Path) -> _Manifest:
    try:
        values = json.loads((directory / MANIFEST_NAME).read_bytes())
    except OSError as error:
        raise InputError(
            f"Cannot read {directory / MANIFEST_NAME}: {error.strerror}. A model is the directory that "
            "`platewise train` wrote; pickles, such as .pt and .cpamodel files, are never loaded."
        ) from None
    except ValueError as error:
        raise _build_corruption_error(directory, f"{MANIFEST_NAME} is not JSON ({error})") from None
    if not isinstance(values, dict) or values.get("format") != FORMAT:
        raise InputError(
            f"{directory} is not a platewise model. Use the directory that `platewise train` wrote."
        )
    if isinstance(values.get("format_version"), int):
        _validate_version(directory, values["format_version"], FORMAT_VERSION)
    try:
        return _Manifest.model_validate(values)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        cause = f"{first_error['loc'][0]} in {MANIFEST_NAME}: {first_error['msg']}"
        raise _build_corruption_error(directory, cause) from None


def _validate_kind(directory: Path, actual: str, expected: str | None) -> None:
    if expected not in (None, actual):
        raise InputError(f"{directory} is a {actual} model. Use a model from `platewise train {expected}`.")


def _validate_version(directory: Path, actual: int, supported: int) -> None:
    if actual != supported:
        order, remedy = ("newer", "Upgrade platewise") if actual > supported else ("older", "Train it again")
        raise InputError(
            f"The model {directory} has version {actual}, which is {order} than the supported version "
            f"{supported}. {remedy}."
        )


def _build_corruption_error(directory: Path, cause: str) -> InputError:
    return InputError(
        f"The model {directory} is corrupt: {cause}. Copy the entire directory again, or retrain the model."
    )
