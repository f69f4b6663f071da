"""Turning every mistake that a caller can correct into a RecmillError."""

import functools
import inspect
import numbers
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, ParamSpec, TypeVar, Union, get_args, get_origin

from flows.runtime.progress import showing_progress
from pipeline.errors import RecmillError
from recmodels.errors import ModelError, explaining_out_of_memory

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


@contextmanager
def user_errors() -> Iterator[None]:
    """Raise the mistakes that recmodels and the file system report as RecmillError."""
    try:
        with explaining_out_of_memory():
            yield
    except ModelError as error:
        raise RecmillError(str(error)) from None
    except OSError as error:
        if not error.errno:
            raise
        # After a failed rename, the first name is only that of a temporary file.
        path = f"{error.filename2 or error.filename}: " if error.filename else ""
        raise RecmillError(
            f"{path}{error.strerror}.\nCheck the path, its permissions and the free space, then run again."
        ) from None


def public(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Mark a function that users call. It checks its arguments against their annotations, and raises RecmillError."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        for name, value in signature.bind(*args, **kwargs).arguments.items():
            annotation = signature.parameters[name].annotation
            if not _is_instance(value, annotation):
                shown = " ".join(repr(value).split())[:60]
                raise RecmillError(f"{function.__name__}: {name} cannot be {shown}.\nGive {_describe(annotation)}.")
        with user_errors(), showing_progress():
            return function(*args, **kwargs)

    return checked


def _is_instance(value: object, annotation: Any) -> bool:
    """Check a value without converting or consuming it, which pydantic's validation would do."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    # An annotation in quotes names a class that is slow to import, so the function checks that argument itself.
    if annotation in (inspect.Parameter.empty, Any) or isinstance(annotation, str):
        return True
    if origin in (Union, types.UnionType):
        return any(_is_instance(value, member) for member in arguments)
    if origin is Literal:
        return isinstance(value, str) and value in arguments
    if annotation is int:
        return isinstance(value, numbers.Integral)
    if annotation is bool:
        return isinstance(value, numbers.Integral) or type(value).__name__ == "bool"
    if origin is Sequence:
        if not isinstance(value, Sequence) or isinstance(value, str):
            return False
        # A filter may list a whole catalogue in each request, so one member of each type is checked.
        examples = (next(member for member in value if type(member) is kind) for kind in set(map(type, value)))
        return all(_is_instance(example, arguments[0]) for example in examples)
    if origin is Iterable:
        return isinstance(value, Iterable) and not isinstance(value, str)
    return isinstance(value, origin or annotation)


def _describe(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        return " or ".join(_describe(member) for member in arguments if member is not types.NoneType)
    if origin is Literal:
        return f"one of {', '.join(arguments)}"
    if origin in (Sequence, Iterable):
        return f"a list, each {_describe(arguments[0])}"
    name = (origin or annotation).__name__
    names = {"str": "a string", "int": "a whole number", "bool": "True or False", "PathLike": "a path"}
    names |= {"Mapping": "a dict", "type": "a model's class", "Dataset": "the Dataset that open_dataset returns"}
    return names.get(name, f"a {name}")
