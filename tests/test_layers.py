"""Imports follow the layers of ``docs/architecture.md``, and commands start without the libraries they do not use."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import fastkmcc

PACKAGE = Path(fastkmcc.__file__).parent
LAYERS = [  # A package may import from its own layer and from later ones.
    {"__main__", "cli"},
    {"studies", "distributed", "compat"},
    {"estimators", "io", "plotting", "datasets"},
    {"forecasting", "gaussian_process"},
    {"online"},
    {"preprocessing", "evaluation"},
    {"serialization"},
    {"backends", "kernels", "schedules"},
    {"arrays", "files", "reference"},
]
DEPTHS = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def find_imported_packages(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for root, *parts in (f"{prefix}{alias.name}".split(".") for alias in node.names):
                if root == "fastkmcc" and parts and parts[0] in DEPTHS:
                    yield parts[0]


def test_imports_point_to_lower_layers():
    violations = []
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        package = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        imported = set(find_imported_packages(path))
        violations += [
            f"{path.relative_to(PACKAGE)} imports {name}" for name in imported if DEPTHS[name] < DEPTHS[package]
        ]
    assert sorted(violations) == []


@pytest.mark.parametrize(
    ("code", "unused"),
    [
        ("from fastkmcc.cli import main; main(['--help'])", {"numpy"}),
        ("import fastkmcc.arrays", {"numba"}),
    ],
)
def test_unused_libraries_are_not_imported(code, unused):
    script = f"import sys\n{code}\nprint(sorted({unused!r} & sys.modules.keys()))"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert output.splitlines()[-1] == "[]"
