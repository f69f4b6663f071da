"""Read the docstring below a field or a constant. Python does not keep these, so they cost nothing at run time."""

import ast
import inspect
import sys
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from types import ModuleType


def field_doc(owner: type, name: str) -> str | None:
    """Return a field's docstring, from the class itself or from the nearest base class that has one."""
    for base in owner.__mro__:
        if base.__module__.partition(".")[0] in ("pipeline", "recmodels", "flows"):
            docs = attribute_docs(sys.modules[base.__module__])
            if doc := docs.get(f"{base.__name__}.{name}"):
                return doc
    return None


@cache
def attribute_docs(module: ModuleType) -> dict[str, str]:
    """Return the docstrings of a module's constants by "NAME", and those of its classes' fields by "Class.name"."""
    return dict(_docs_in(ast.parse(inspect.getsource(module)).body, ""))


def _docs_in(body: list[ast.stmt], prefix: str) -> Iterator[tuple[str, str]]:
    for statement in body:
        if isinstance(statement, ast.ClassDef):
            yield from _docs_in(statement.body, f"{prefix}{statement.name}.")
    for statement, following in pairwise(body):
        match statement, following:
            case (
                ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                ast.Expr(ast.Constant(str(doc))),
            ):
                yield prefix + name, inspect.cleandoc(doc)
