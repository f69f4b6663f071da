"""Declare the settings, inputs and version of the audit stage."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field

from pipeline.config.schema import RAW_INTERACTIONS
from pipeline.config.section import Bound, Count, Section, split_at_commas
from pipeline.errors import RecmillError
from pipeline.stages.assemble.stage import published_files
from pipeline.stages.inputs import from_stage
from pipeline.store.stage import Stage

NEGATIVES_LEAK = (
    "The training negatives were drawn to avoid the held-out positives. That leaks those positives into training, "
    "and inflates every metric that ranks the whole catalogue.\n"
    "Unless you are reproducing GMCF's paper, prepare the dataset with --set negatives.avoid_held_out=false."
)


def _check_timezone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError("name a time zone, such as Europe/London") from None
    return name


class StatisticBounds(Section):
    """These settings bound the audit's statistics. Each key is min_ or max_ and a statistic's name."""

    min_rows: Count | None = None
    """The run stops if the dataset has fewer interactions than this, without sampled negatives. See
    docs/audit.md#statistics-and-bounds."""
    max_bad_rows: Bound | None = None
    """The run stops if a larger share of any table's rows was skipped."""
    max_cold_users: Bound | None = None
    """The run stops if a larger share of the users with a held-out row have no training row."""
    max_cold_items: Bound | None = None
    """The run stops if a larger share of the items with a held-out row have no training row."""
    max_shortfall: Bound | None = None
    """The run stops if a larger share of the requested negatives could not be drawn."""
    min_imdb_coverage: Bound | None = None
    """The run stops if a smaller share of the items have an IMDb id."""
    max_oov_rate: Bound | None = None
    """The run stops if Word2vec knows no word in a larger share of the distinct tags."""


class AuditSettings(StatisticBounds):
    """The [audit] section bounds the audit's statistics, and says how fresh the log must be."""

    max_age_hours: Annotated[float, Field(gt=0)] | None = None
    """The run stops if the newest event is older than this many hours. See docs/audit.md#freshness."""
    min_daily_ratio: Bound | None = None
    """The run stops if one of the log's last two complete days has less than this share of its usual rows."""
    closed_days: Annotated[tuple[date, ...], BeforeValidator(split_at_commas)] = ()
    """The checks of freshness expect no rows on these dates."""
    timezone: Annotated[str, AfterValidator(_check_timezone)] | None = None
    """The checks of freshness take times that were written without a zone to be in this one, and otherwise in UTC."""

    @property
    def checks_freshness(self) -> bool:
        """Return whether a bound is set that depends on the clock."""
        return self.max_age_hours is not None or self.min_daily_ratio is not None


def audit_stage(earlier: Sequence[Stage], recipe: dict[str, Any]) -> Stage:
    """Return the stage that audits what the `earlier` stages publish. `recipe` is `Recipe.portable()`."""
    for bound, section in (("min_imdb_coverage", "imdb"), ("max_oov_rate", "word2vec")):
        if recipe["audit"][bound] is not None and not recipe[section]["enabled"]:
            raise RecmillError(f"audit.{bound} has nothing to check.\nRemove it, or set {section}.enabled=true.")
    inputs = published_files(earlier)
    if AuditSettings(**recipe["audit"]).checks_freshness:
        # The dataset's own rows would show what the filter made of a day, and not what arrived.
        inputs |= from_stage("read", RAW_INTERACTIONS)
    return Stage(
        "audit",
        version=4,
        builder="pipeline.stages.audit.builder:build",
        inputs=inputs,
        settings={"recipe": recipe},
        describes=tuple(stage.name for stage in earlier),
    )


def negatives_avoid_held_out(manifest: Mapping[str, Any]) -> bool:
    """Return whether a dataset has drawn negatives that avoid its held-out rows, as all of release 0.1.0 do."""
    negatives = manifest.get("negatives", {})
    return bool(negatives.get("drawn") and negatives.get("avoid_held_out", True))


def recorded_warnings(manifest: Mapping[str, Any]) -> list[str]:
    """Return the warnings in a dataset's manifest. Release 0.1.0 recorded none, but its manifests show the leak."""
    return list(manifest["audit"].get("warnings", [NEGATIVES_LEAK] if negatives_avoid_held_out(manifest) else []))
