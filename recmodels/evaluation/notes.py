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
REFITTED_BEFORE_TEST = "Before the test, the model and popularity were fitted again with the validation rows."
_REPEAT_WORDS = {
    None: "excluding the items that each user has had before",
    False: "excluding the items that each user has had before, whose repeats do not count",
    True: "including the items that each user has had before",
}
_SPLIT_WORDS = {"valid": "validation", "test": "test"}


def held_out_note(rows_per_user: float, sampled_share: float) -> str:
    """Say over which candidates the metrics of held-out rows are computed."""
    ranked = f"NDCG ranks only each user's own held-out rows, {rows_per_user:.1f} on average, and not the catalogue."
    if not sampled_share:
        return ranked
    return f"{SAMPLED_CANDIDATES}: {sampled_share:.0%} of the rows are drawn negatives. {ranked}"


def lists_note(n_items: int, users_by_split: Mapping[str, int], repeats: bool | None) -> str:
    """Say over which items and users the metrics of a list task are computed."""
    users = " and ".join(f"{count:,} {_SPLIT_WORDS[split]}" for split, count in users_by_split.items())
    return f"All {n_items:,} items are ranked for {users} users, {_REPEAT_WORDS[repeats]}."


def catalogue_note(part: Mapping[str, float], split: str) -> str:
    """Say for which users of a split the catalogue was ranked, and whether a leak inflates the result."""
    users, all_users, item = f"{part['users']:,}", f"{part['all_users']:,}", f"a relevant {_SPLIT_WORDS[split]} item"
    note = f"The whole catalogue is ranked for a sample of {users} of the {all_users} users with {item}."
    if users == all_users:
        note = f"The whole catalogue is ranked for all users with {item} ({users})."
    return f"{note} {INFLATED}" if part.get("inflated") else note


def user_sample_note(n_sampled: int, n_users: int) -> str:
    """Say which users of a streamed dataset are measured, or nothing if all are."""
    if n_sampled == n_users:
        return ""
    return f"Only a fixed sample of {n_sampled:,} of the {n_users:,} users with held-out rows is measured."


def with_notes(results: Mapping[str, Any], has_leaking_negatives: bool) -> dict[str, Any]:
    """Return the contents of a metrics.json, with notes and warnings added if release 0.1.0 wrote it."""
    results = {"intervals": {}, "against_popularity": {}, **results}
    if "notes" in results:
        return results
    notes = {"held_out": UNCOUNTED_CANDIDATES}
    breakdown = dict(results["breakdown"])
    if "catalogue" in breakdown:
        notes["catalogue"] = f"The whole catalogue is ranked for {breakdown['catalogue']['users']:,} users."
        if has_leaking_negatives:
            notes["catalogue"] += f" {INFLATED}"
            breakdown["catalogue"] = breakdown["catalogue"] | {"inflated": True}
    return {**results, "breakdown": breakdown, "notes": notes, "warnings": []}
