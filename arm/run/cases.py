"""`--cases`: settings of a sweep that belong together, each under a name."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from arm.config.yaml_files import BUNDLED, read_yaml
from arm.errors import UserError, unknown


@dataclass(frozen=True)
class Case:
    keys: dict[str, Any] = field(default_factory=dict)  # dotted, as flags have them
    recipe: str | None = None  # in place of the sweep's


def load_cases(name: str) -> dict[str, Case]:
    """`name` is a YAML file, or a bundled one by its stem."""
    bundled = {path.stem: path for path in (BUNDLED / "recipes" / "cases").glob("*.yaml")}
    if not Path(name).is_file() and name not in bundled:
        if name.endswith((".yaml", ".yml")):
            raise UserError(f"There is no file of cases '{name}'.")
        raise unknown("file of cases", name, bundled)
    content = read_yaml(Path(name) if Path(name).is_file() else bundled[name])
    if not content:
        raise UserError(f"{name} has no cases.")
    return {str(label): _case(name, label, keys) for label, keys in content.items()}


def _case(file: str, label: str, keys: Any) -> Case:
    if not isinstance(keys, dict | None):
        raise UserError(f"In {file}, '{label}' must hold recipe keys, such as `grpo.objective`.")
    flat = _dotted(keys or {})
    recipe = flat.pop("recipe", None)
    return Case(flat, recipe and str(recipe))


def _dotted(keys: dict[Any, Any], prefix: str = "") -> dict[str, Any]:
    """So that a nested section changes the keys that it names, and keeps the recipe's others."""
    flat: dict[str, Any] = {}
    for key, value in keys.items():
        name = f"{prefix}{key}"
        flat |= _dotted(value, f"{name}.") if value and isinstance(value, dict) else {name: value}
    return flat
