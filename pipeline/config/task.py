"""Decide what the `task` setting means for a dataset. No stage compares the task's name itself."""

from typing import Literal

from pipeline.errors import RecmillError

Task = Literal["auto", "ratings", "labels", "ranking", "next-item"]


def predicts_lists(task: str) -> bool:
    """Return whether the dataset holds positives only, in each user's order, for models that rank the catalogue."""
    return task in ("ranking", "next-item")


def is_sequential(task: str) -> bool:
    """Return whether models predict what comes next, so that a user's held-out rows should be the last ones."""
    return task == "next-item"


def binarizes_ratings(task: Task, labels_enabled: bool) -> bool:
    """Return whether ratings become positives. Only `auto` leaves that to `labels.enabled`.

    >>> binarizes_ratings("auto", labels_enabled=True), binarizes_ratings("ratings", labels_enabled=True)
    (True, False)
    """
    if task == "auto":
        return labels_enabled
    return task != "ratings"


def stores_negatives(task: Task, labels_enabled: bool, source_has_ratings: bool) -> bool:
    """Return whether the dataset needs the negatives stage.

    Args:
        task: The recipe's task.
        labels_enabled: The recipe's `labels.enabled`.
        source_has_ratings: Whether the source is known, before it is read, to have ratings.
    """
    if task == "auto":
        return labels_enabled or not source_has_ratings
    return task == "labels"


def check_task(task: Task, source_has_ratings: bool) -> None:
    """Raise an error if the source lacks what the task predicts."""
    if task == "ratings" and not source_has_ratings:
        raise RecmillError(
            "task=ratings needs ratings, but the source's interactions have none.\n"
            "Set task=labels, or name the rating column of your own tables with --set columns.rating=NAME."
        )
