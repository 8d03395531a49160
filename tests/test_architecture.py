"""What import-linter cannot see."""

import ast

from arm.method.formats import PAPER
from arm.method.objectives import BUNDLED_OBJECTIVES
from tests.tiny import ROOT

# "grpo" is also a stage's name.
NAMES = {*PAPER.names, *BUNDLED_OBJECTIVES} - {"grpo"}


def names_one(node):
    is_member = isinstance(node, ast.Attribute) and ast.unparse(node.value) == "Format"
    return is_member or (isinstance(node, ast.Constant) and node.value in NAMES)


def test_only_the_method_branches_on_a_formats_or_an_objectives_name():
    branches = [
        f"{path.relative_to(ROOT)}:{node.lineno}"
        for path in (ROOT / "arm").rglob("*.py")
        if not path.is_relative_to(ROOT / "arm" / "method")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Compare | ast.MatchValue) and any(map(names_one, ast.walk(node)))
    ]
    assert branches == []
