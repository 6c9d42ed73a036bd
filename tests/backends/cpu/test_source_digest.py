import pytest

from fastkmcc.backends.cpu.source_digest import compute_source_digest

SOURCES = {
    "__init__.py": "",
    "upper/__init__.py": "",
    "upper/sibling.py": "",
    "lower/__init__.py": "VALUE = 1",
    "lower/direct.py": "import numpy\nfrom package.lower.nested.indirect import VALUE",
    "lower/nested/indirect.py": "import package.lower.direct\nVALUE = 1",  # An import cycle.
    "lower/unused.py": "",
}


def compute_digest(directory, statement, edited_name=None):
    package = directory / "package"
    for name, source in (SOURCES | {"upper/caller.py": statement}).items():
        (package / name).parent.mkdir(parents=True, exist_ok=True)
        (package / name).write_text(source + "\n# Edited." * (name == edited_name))
    return compute_source_digest(package / "upper" / "caller.py", package)


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("import package.lower.direct", {"lower/direct.py", "lower/nested/indirect.py"}),
        ("from package.lower import direct as alias", {"lower/direct.py", "lower/nested/indirect.py"}),
        ("lazy from package.lower.direct import VALUE", {"lower/direct.py", "lower/nested/indirect.py"}),
        ("from package.lower import VALUE", {"lower/__init__.py"}),
        ("from ..lower import VALUE", {"lower/__init__.py"}),
        ("def function():\n    if True:\n        from . import sibling", {"upper/sibling.py"}),
        ("import numpy", set()),
    ],
)
def test_digest_depends_on_exactly_the_reachable_sources(statement, expected, tmp_path):
    original = compute_digest(tmp_path / "original", statement)
    names = [*SOURCES, "upper/caller.py"]
    actual = {name for name in names if compute_digest(tmp_path / name, statement, name) != original}
    assert actual == expected | {"upper/caller.py"}
