"""The class of recmill's flows, which keeps secrets and users' rows out of Prefect's record of a run."""

from collections.abc import Callable, Mapping
from typing import Any

from prefect import Flow

from flows.runtime.table_argument import Parameters, Result, is_table
from pipeline.sources.catalog import has_secrets
from pipeline.sources.databases.address import has_password


class MaskingFlow(Flow[Parameters, Result]):
    """Prefect records a flow's arguments before the flow can refuse any, so they are masked here."""

    def serialize_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return super().serialize_parameters(_mask(parameters))

    def with_options(self, **options: Any) -> Flow[Parameters, Result]:
        copy = super().with_options(**options)
        # Prefect's copy is always of its own class.
        copy.__class__ = type(self)
        return copy


def recmill_flow(name: str) -> Callable[[Callable[Parameters, Result]], Flow[Parameters, Result]]:
    """Make a flow of a function that checks its own arguments, and whose results are in the store."""
    return lambda function: MaskingFlow(function, name=name, validate_parameters=False, persist_result=False)


def _mask(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _mask(member) for key, member in value.items()}
    if is_table(value):
        return f"<{type(value).__name__}>"
    return "**********" if isinstance(value, str) and (has_secrets(value) or has_password(value)) else value
