"""The definitions of the metrics that a page shows."""

from collections.abc import Iterable

from flows.report.sections import Section, Table

_OF_HELD_OUT_ROWS = {
    "auc": "The chance that a positive row scores above a negative one, over all rows. Higher is better, and "
    "guessing gives 0.5.",
    "logloss": "The mean negative log of the probability that the model gives to the true label. Lower is better.",
    "rmse": "The root of the mean squared difference between the predicted and the true rating. Lower is better.",
    "mae": "The mean absolute difference between the predicted and the true rating. Lower is better.",
    "ndcg": "Each user's own held-out rows are sorted by score. The labels or ratings of the first {k} are summed, "
    "each divided by log2(rank + 1), and the sum is taken as a share of that of the best order. It is averaged over "
    "users. Higher is better. It is far higher than NDCG over the catalogue.",
    "rows": "How many rows were measured.",
}
_OF_LISTS = {
    "recall": "The share of a user's held-out items that are in the top {k}, averaged over users. Higher is better.",
    "ndcg": "Each held-out item in a user's top {k} counts 1 / log2(rank + 1). The sum is taken as a share of that of "
    "the best possible list, and averaged over users. Higher is better.",
    "precision": "The share of a user's top {k} that are held-out items, averaged over users. Higher is better.",
    "mrr": "One over the rank of a user's first held-out item, or 0 if none is in the top {k}, averaged over users. "
    "Higher is better.",
    "map": "The precision at the rank of each held-out item in a user's top {k} is summed, and divided by the number "
    "of all that user's held-out items. It is averaged over users. Higher is better.",
    "coverage": "The share of the catalogue that is in the top {k} of some user. Higher means more varied lists.",
    "novelty": "The mean of log2(1 / popularity) over the items in the top {k}, where an item's popularity is the "
    "share of users who have it in their history. Higher means less obvious items.",
    "popularity_bias": "The share of users who have an item in their history, averaged over the items in the top {k}. "
    "Lower means less obvious items.",
    "rows": "How many held-out items were looked for.",
    "users": "For how many users the catalogue was ranked.",
    "all_users": "How many users have a held-out item to find.",
}


def glossary_section(of_held_out_rows: Iterable[str], of_lists: Iterable[str]) -> Section:
    """Define metrics such as "ndcg@10", which means one thing on held-out rows and another over the catalogue."""
    groups = (
        ("On held-out rows", _OF_HELD_OUT_ROWS, of_held_out_rows),
        ("Over the catalogue, without the items that a user has had before", _OF_LISTS, of_lists),
    )
    tables = []
    for caption, definitions, metrics in groups:
        names_by_kind: dict[str, list[str]] = {}
        for name in dict.fromkeys(metrics):
            names_by_kind.setdefault(name.partition("@")[0], []).append(name)
        rows = [
            [", ".join(names), definitions[kind].format(k=names[0].partition("@")[2] if len(names) == 1 else "k")]
            for kind, names in names_by_kind.items()
            if kind in definitions
        ]
        if rows:
            tables.append(Table(caption, [["metric", "definition"], *rows]))
    return Section("What the metrics mean", tables)
