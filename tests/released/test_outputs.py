"""Programs that read a release's JSON output and model folders keep working."""

import pytest

from tests.released.outputs import json_lines, outputs
from tests.released.record import RELEASES, synthetic_shop
from tests.released.surface import surface


@pytest.fixture(scope="module")
def produced():
    return set(outputs(synthetic_shop()))


@pytest.mark.parametrize("release", sorted(path.parent.name for path in RELEASES.glob("*/surface.txt")))
def test_every_recorded_line_is_still_produced(release, produced):
    recorded = set((RELEASES / release / "outputs.txt").read_text(encoding="utf-8").splitlines())
    assert "recmill train --json has metrics.test.auc: number" in recorded
    missing = sorted(recorded - produced)
    assert not missing, "\n".join([f"Release {release} had these, and they are gone:", *missing])


def test_every_command_with_json_output_is_run(produced):
    offered = {line.split()[1] for line in surface() if line.endswith(" takes --json")}
    assert offered == {line.split()[1] for line in produced if line.startswith("recmill ")}


def test_a_key_that_is_data_is_normalised_and_a_null_has_no_type():
    printed = {"damage": {"store/a.parquet": "is missing"}, "files": None}
    assert sorted(json_lines("recmill verify --json", printed)) == [
        "recmill verify --json has damage",
        "recmill verify --json has damage.*",
        "recmill verify --json has damage.*: string",
        "recmill verify --json has damage: object",
        "recmill verify --json has files",
    ]
