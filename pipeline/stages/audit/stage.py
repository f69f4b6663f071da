"""Declare the settings, inputs and version of the audit stage."""

from collections.abc import Sequence
from typing import Any

from pipeline.config.section import Bound, Count, Section
from pipeline.errors import RecmillError
from pipeline.stages.assemble.stage import published_files
from pipeline.store.stage import Stage


class AuditSettings(Section):
    """The [audit] section bounds the audit's statistics. Each key is min_ or max_ and a statistic's name."""

    min_rows: Count | None = None
    max_bad_rows: Bound | None = None
    max_cold_users: Bound | None = None
    max_cold_items: Bound | None = None
    max_shortfall: Bound | None = None
    min_imdb_coverage: Bound | None = None
    max_oov_rate: Bound | None = None


def audit_stage(earlier: Sequence[Stage], recipe: dict[str, Any]) -> Stage:
    """Return the stage that audits what the `earlier` stages publish. `recipe` is `Recipe.portable()`."""
    for bound, section in (("min_imdb_coverage", "imdb"), ("max_oov_rate", "word2vec")):
        if recipe["audit"][bound] is not None and not recipe[section]["enabled"]:
            raise RecmillError(f"audit.{bound} has nothing to check.\nRemove it, or set {section}.enabled=true.")
    return Stage(
        "audit",
        version=1,
        builder="pipeline.stages.audit.builder:build",
        inputs=published_files(earlier),
        settings={"recipe": recipe},
        describes=tuple(stage.name for stage in earlier),
    )
