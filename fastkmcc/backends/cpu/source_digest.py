"""The compile-cache key: a digest of a module's source and of every source that it imports, transitively.

Numba's own key covers only the file that defines a function, so it would reuse stale code after a callee changed.
"""

import ast
import hashlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def _find_module(directory: Path, name: str, package: Path) -> Path | None:
    """Return the source file of the module ``name``, relative to ``directory``, if it is part of ``package``."""
    path = directory.joinpath(*name.split("."))
    candidates = (path / "__init__.py", path.with_suffix(".py")) if path.is_relative_to(package) else ()
    return next(filter(Path.is_file, candidates), None)


def _walk_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like ``ast.walk``, but skip expressions, which are most of a tree and hold no imports."""
    for field in ("body", "orelse", "handlers", "finalbody", "cases"):
        for child in getattr(node, field, ()):
            yield child
            yield from _walk_statements(child)


@cache
def _scan_source(path: Path, package: Path) -> tuple[bytes, frozenset[Path]]:
    """Return the hash of the file ``path``, and the source files of ``package`` that it imports."""
    source, imported = path.read_bytes(), set()
    for node in _walk_statements(ast.parse(source)):
        if isinstance(node, ast.Import):
            imported |= {_find_module(package.parent, alias.name, package) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            directory, module = path.parents[node.level - 1] if node.level else package.parent, node.module or ""
            for alias in node.names:  # Each is a submodule, or else an attribute of the module.
                submodule = _find_module(directory, f"{module}.{alias.name}", package)
                imported.add(submodule or _find_module(directory, module, package))
    return hashlib.sha256(source).digest(), frozenset(filter(None, imported))


@cache
def compute_source_digest(path: Path, package: Path) -> str:
    """Return a digest of the file ``path`` and of all that it imports from the directory ``package``."""
    hashes, pending = {}, [path]
    while pending:
        if (source := pending.pop()) not in hashes:
            hashes[source], imported = _scan_source(source, package)
            pending.extend(imported)
    return hashlib.sha256(b"".join(hashes[source] for source in sorted(hashes))).hexdigest()[:10]
