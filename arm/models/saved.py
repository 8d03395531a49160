"""The files that lie beside a model's weights, the record of its formats among them."""

from contextlib import suppress
from pathlib import Path

from arm.config.formats import FormatKeys, format_set
from arm.config.recipe import Generation
from arm.config.settings import validated
from arm.method.formats import FormatSet
from arm.store.files import read_json, write_json

FORMATS_FILE = "arm_formats.json"


def model_file(model: str, name: str) -> Path | None:
    """`model` is a folder or a Hub id."""
    if Path(model).is_dir():
        return Path(model, name) if Path(model, name).is_file() else None
    from huggingface_hub import hf_hub_download

    with suppress(OSError, ValueError):  # if the model itself is missing, loading it says so
        return Path(hf_hub_download(model, name))
    return None


def save_formats(formats: FormatSet, folder: Path) -> None:
    listed = [{"name": format.name, "tag": format.tag} for format in formats]
    write_json(folder / FORMATS_FILE, {"formats": listed})


def saved_formats(model: str) -> FormatSet | None:
    if not (file := model_file(model, FORMATS_FILE)):
        return None
    return format_set([validated(FormatKeys, keys) for keys in read_json(file)["formats"]])


def formats_in_reach(model: str, settings: Generation | None) -> FormatSet | None:
    """A server's name for its model is not looked up on the Hub, but its `tokenizer` is."""
    if not (settings and settings.base_url):
        return saved_formats(model)
    if isinstance(tokenizer := settings.backend_options.get("tokenizer"), str):
        return saved_formats(tokenizer)
    return saved_formats(model) if Path(model).is_dir() else None


def formats_of(model: str, settings: Generation) -> FormatSet:
    return format_set(settings.formats, formats_in_reach(model, settings))
