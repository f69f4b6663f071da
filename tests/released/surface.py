"""What a user's program can depend on, as lines of text. A compatible change only adds lines."""

import dataclasses
import inspect
from typing import get_args

import typer

import recmill
from flows.cli.app import app
from flows.jobs.benchmark.definition import Benchmark, built_in_benchmarks
from pipeline.config.recipe import Recipe
from pipeline.config.recipe_file import built_in_recipes, setting_names
from recmodels.registry import MODELS, built_in_settings


def surface():
    lines = [line for name in recmill.__all__ for line in python_lines(name, getattr(recmill, name))]
    for name, command in typer.main.get_command(app).commands.items():
        lines += command_lines(f"recmill {name}", command.params)
    lines += [f"setting {name}" for name in setting_names(built_in_settings())]
    for name, setting in built_in_settings().items():
        lines += [f"setting train.{name}={choice}" for choice in setting.choices]
    for name in (name for name in dir(recmill) if name.endswith("_flow")):
        lines += python_lines(name, getattr(recmill, name).fn)
    lines += [f"setting {choice}" for choice in recipe_choices()]
    lines += [f"benchmark key {name}" for name in Benchmark.model_fields]
    for kind, names in {"recipe": built_in_recipes(), "model": MODELS, "benchmark": built_in_benchmarks()}.items():
        lines += [f"{kind} {name}" for name in names]
    return set(lines)


def python_lines(name, thing):
    yield f"python {name}"
    if inspect.isclass(thing):
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        yield from (f"python {name}.{field.name}" for field in fields)
        for method, function in inspect.getmembers(thing, inspect.isfunction):
            if not method.startswith("_"):
                yield from python_lines(f"{name}.{method}", function)
        return
    parameters = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
    # On one line, since a further required argument is a break.
    yield f"python {name} needs {[p.name for p in parameters if p.default is p.empty]}"
    for place, parameter in enumerate(parameters):
        if parameter.kind is not parameter.KEYWORD_ONLY:
            yield f"python {name} takes {parameter.name} in place {place}"
        if parameter.default is not parameter.empty:
            yield f"python {name} takes {parameter.name}={parameter.default!r}"


def command_lines(name, parameters):
    def called(parameter):
        return parameter.opts[0] if parameter.param_type_name == "option" else "an argument"

    yield f"{name} needs {sorted(called(parameter) for parameter in parameters if parameter.required)}"
    for parameter in parameters:
        for spelling in parameter.opts if parameter.param_type_name == "option" else [called(parameter)]:
            yield f"{name} takes {spelling}"
            if parameter.nargs == -1 or parameter.multiple:
                yield f"{name} takes {spelling} several times"


def recipe_choices():
    for section, field in Recipe.model_fields.items():
        yield from (f"{section}={choice}" for choice in literals(field.annotation))
        for name, setting in getattr(field.annotation, "model_fields", {}).items():
            yield from (f"{section}.{name}={choice}" for choice in literals(setting.annotation))


def literals(annotation):
    return [annotation] if isinstance(annotation, str) else [x for part in get_args(annotation) for x in literals(part)]
