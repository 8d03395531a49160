"""The YAML that users write, and where that which ships with ARM is."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from arm.errors import UserError

_PACKAGE = Path(__file__).parents[1]
# A wheel holds copies of recipes/, eval/ and data_prep/. A checkout has the folders themselves.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


class _Loader(yaml.SafeLoader):
    """Reads `1e-6` as a number, and refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def parse_yaml(text: str | bytes, origin: object) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{origin}, line {line}: {error.problem}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{origin} is not YAML in UTF-8.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise UserError(f"There is no file '{path}'.")
    content = parse_yaml(path.read_bytes(), path)
    if not isinstance(content, dict):
        raise UserError(f"{path} must hold `key: value` lines.")
    return content
