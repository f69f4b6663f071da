"""The sentences that go with a model's metrics wherever they are shown. Importing them does not import torch."""

from collections.abc import Mapping
from typing import Any

SAMPLED_CANDIDATES = "These metrics are over sampled candidates"
INFLATED = (
    "These metrics are inflated: the training negatives were drawn to avoid the held-out positives, so training "
    "lowered only the scores of wrong answers."
)
# Release 0.1.0 did not record how many candidates there were.
UNCOUNTED_CANDIDATES = "NDCG ranks only each user's own held-out rows and any sampled negatives, and not the catalogue."


def held_out_note(rows_per_user: float, sampled_share: float) -> str:
    """Say over which candidates the metrics of held-out rows are computed."""
    ranked = f"NDCG ranks only each user's own held-out rows, {rows_per_user:.1f} on average, and not the catalogue."
    if not sampled_share:
        return ranked
    return f"{SAMPLED_CANDIDATES}: {sampled_share:.0%} of the rows are drawn negatives. {ranked}"


def catalogue_note(part: Mapping[str, float]) -> str:
    """Say for which users the catalogue was ranked, and whether a leak inflates the result."""
    users, all_users = f"{part['users']:,}", f"{part['all_users']:,}"
    note = f"The whole catalogue is ranked for a sample of {users} of the {all_users} users with a relevant test item."
    if users == all_users:
        note = f"The whole catalogue is ranked for all users with a relevant test item ({users})."
    return f"{note} {INFLATED}" if part.get("inflated") else note


def with_notes(results: Mapping[str, Any], has_leaking_negatives: bool) -> dict[str, Any]:
    """Return the contents of a metrics.json, with notes and warnings added if release 0.1.0 wrote it."""
    if "notes" in results:
        return dict(results)
    notes = {"held_out": UNCOUNTED_CANDIDATES}
    breakdown = dict(results["breakdown"])
    if "catalogue" in breakdown:
        notes["catalogue"] = f"The whole catalogue is ranked for {breakdown['catalogue']['users']:,} users."
        if has_leaking_negatives:
            notes["catalogue"] += f" {INFLATED}"
            breakdown["catalogue"] = breakdown["catalogue"] | {"inflated": True}
    return {**results, "breakdown": breakdown, "notes": notes, "warnings": []}
