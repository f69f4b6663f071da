"""The cold-item probe's result in words and as a table, for the terminal, Markdown and the HTML report."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from flows.report.markup import Rows
from flows.runtime.results import Probed
from recmodels.evaluation.probe_names import ATTRIBUTES, METRICS, NDCG, RANDOM, TFIDF_KINDS, TOGETHER

# These come from no encoder, so they have no encoding time.
_NOT_ENCODED = (ATTRIBUTES, RANDOM, TOGETHER)


def probe_note(result: Probed) -> str:
    """Say what the table's figures were measured on."""
    sample = result.sample
    lists = f", separately in each of {sample['folds']} folds" if sample["folds"] > 1 else ""
    return (
        f"A ridge regression on each kind of vector ranks {sample['cold_items']:,} items that it has not learned"
        f"{lists}. It is measured on {sample['rows']:,} validation rows of {sample['users']:,} users. "
        "The 95% intervals allow for other users and other items."
    )


def probe_table(result: Probed) -> Rows:
    """List each kind of vector with its metrics, its paired difference from TF-IDF, and its costs."""
    rows = [["vectors", *METRICS, f"{NDCG} minus TF-IDF's", "dimensions", "items without one", "encoding"]]
    for row in result.vectors:
        name, seconds = row["name"], row["encoding_seconds"]
        difference = "baseline" if name == result.baseline else _estimate(row["against_tfidf"], "+.3f")
        counts = ("" if count is None else f"{count:,}" for count in (row["dimension"], row["items_without_vector"]))
        time = "" if name in _NOT_ENCODED else "unknown" if seconds is None else f"{seconds:,.1f} s"
        rows.append([name, *(_estimate(row[metric], ".3f") for metric in METRICS), difference, *counts, time])
    return rows


def probe_verdict(rows: Sequence[Mapping[str, Any]]) -> str:
    """Say in one sentence which encoders are worth their cost, by being clearly ahead of TF-IDF and of chance."""
    gains, others = [], defaultdict(list)
    for row in (row for row in rows if row["name"] not in (*TFIDF_KINDS, *_NOT_ENCODED)):
        name, against_tfidf = row["name"], row["against_tfidf"]
        if row["against_random"]["low"] <= 0:
            others["not clearly ahead of random vectors"].append(name)
        elif against_tfidf["low"] <= 0:
            others["behind TF-IDF" if against_tfidf["high"] < 0 else "not clearly ahead of TF-IDF"].append(name)
        else:
            gains.append(f"{name} is worth its cost, with {against_tfidf['mean']:.3f} more {NDCG} than TF-IDF")
    if not gains and not others:
        return "The dataset has no vectors to compare with TF-IDF; text.enabled=true adds a sentence encoder's."
    clauses = "; ".join([*gains, *(f"{_subject(names)} {finding}" for finding, names in others.items())])
    if gains:
        return f"On cold items, {clauses}."
    # Vectors that lose alone may still add to the others, and a model reads them all.
    blend = next(row["against_tfidf"] for row in rows if row["name"] == TOGETHER)
    together = f", though all kinds together have {blend['mean']:.3f} more {NDCG} than TF-IDF" * (blend["low"] > 0)
    return f"On cold items, no encoder alone is shown to be worth its cost: {clauses}{together}."


def _subject(names: list[str]) -> str:
    return f"{', '.join(names[:-1])} and {names[-1]} are" if names[1:] else f"{names[0]} is"


def _estimate(estimate: Mapping[str, float], style: str) -> str:
    return f"{estimate['mean']:{style}} ({estimate['low']:{style}} to {estimate['high']:{style}})"
