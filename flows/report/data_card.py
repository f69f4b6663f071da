"""A dataset's data card: what its manifest says, as titled tables."""

from collections.abc import Mapping
from typing import Any

from flows.report.markup import Rows
from pipeline.config.recipe_file import flatten
from pipeline.sources.catalog import terms_of_use
from pipeline.stages.audit.stage import recorded_warnings

_DETAILS = {"imdb": "IMDb", "word2vec": "Word2vec", "bert": "BERT", "profiles": "Tag profiles"}


def data_card(manifest: Mapping[str, Any]) -> dict[str, Rows]:
    """Return the tables of a data card by their titles."""
    recipe, audit = manifest["recipe"], manifest["audit"]
    overview = {
        "source": recipe["source"]["name"],
        **({"rows kept where": where} if (where := recipe["source"].get("where")) else {}),
        "target": manifest["task"],
        **_positives(manifest),
        "split": manifest["split"]["kind"],
        **({"validation rows by": manifest["split"]["validation"]} if "validation" in manifest["split"] else {}),
        **({"item text": ", ".join(manifest["item_texts"]["columns"])} if "item_texts" in manifest else {}),
        "users": manifest["rows"]["users.parquet"],
        "items": manifest["rows"]["items.parquet"],
        **{f"{name} rows": count for name, count in manifest["splits"].items()},
        "seed": str(recipe["seed"]),
        "key": manifest["key"],
    }
    checks = {name: "; ".join(problems) or "passed" for name, problems in audit["checks"].items()}
    warnings = [warning.split("\n", 1) for warning in recorded_warnings(manifest)]
    return {
        "Dataset": _pairs("property", overview),
        **({"Warnings": [["warning", "what to do"], *warnings]} if warnings else {}),
        "Sources": [["input", "SHA-256 or commit"], *manifest["sources"].items()],
        "Terms of use": [["data", "terms"], *terms_of_use(recipe).items()],
        "Rows kept and dropped": _row_counts(manifest),
        **{title: _pairs("figure", manifest[part]) for part, title in _DETAILS.items() if part in manifest},
        **_encoders(manifest),
        **_profile_sizes(audit["figures"]),
        "Audit": _pairs("check", checks),
        "The audit's figures": _pairs("figure", {key: _as_share(key, n) for key, n in audit["figures"].items()}),
    }


def _as_share(name: str, value: object) -> object:
    """Write one of the audit's figures as a percentage, unless it is a count or a mean."""
    return f"{value:.2%}" if isinstance(value, float) and not name.startswith("tags_per_") else value


def _positives(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Say which of the source's rows a list dataset keeps."""
    if "positives" not in manifest:
        return {}
    positives, dropped = manifest["positives"], manifest["dropped"]["filter"]
    text = positives["rule"]
    if "threshold" in positives:
        text += (
            f" (labels.threshold), of ratings from {positives['lowest_rating']:g} to {positives['highest_rating']:g}"
        )
    if left_out := dropped.get("rating_not_above_threshold") or dropped.get("label_is_0"):
        text += f"; the {left_out:,} other rows count only as seen"
    return {"positives": text}


def _encoders(manifest: Mapping[str, Any]) -> dict[str, Rows]:
    """Describe each source of item vectors. Their warnings are among the audit's."""
    return {
        f"Encoder {name}": _pairs(
            "property", {key: value for key, value in record.items() if key != "warnings" and value is not None}
        )
        for name, record in manifest.get("encoders", {}).items()
    }


def _profile_sizes(figures: Mapping[str, Any]) -> dict[str, Rows]:
    """Compare the tag profiles of warm and cold items. Those of cold items lose the tags of all their raters."""
    if not {"tags_per_warm_item", "tags_per_cold_item"} <= figures.keys():
        return {}
    rows = [
        ["warm: with training rows", f"{figures['tags_per_warm_item']:,.1f}"],
        ["cold: with held-out rows only, whose tags are left out", f"{figures['tags_per_cold_item']:,.1f}"],
    ]
    return {"Tag profiles of warm and cold items": [["items", "mean tags in a profile"], *rows]}


def _row_counts(manifest: Mapping[str, Any]) -> Rows:
    counts = [("read", f"{table} read", count) for table, count in manifest["read"]["rows_in"].items()]
    kept = {"read": ("interactions", manifest["read"]["interactions"])}
    kept["filter"] = ("interactions", manifest["audit"]["figures"]["rows"])
    kept["profiles"] = ("tags", manifest["rows"].get("profile_tags.parquet"))
    for stage, reasons in manifest["dropped"].items():
        counts += [(stage, f"dropped: {reason}", count) for reason, count in reasons.items() if count]
        if stage in kept:
            counts.append((stage, f"{kept[stage][0]} kept", kept[stage][1]))
    if "negatives" in manifest:
        counts.append(("negatives", "drawn", manifest["negatives"]["drawn"]))
    counts.append(("dataset", "interactions", manifest["rows"]["interactions.parquet"]))
    return [["stage", "what", "rows"], *([stage, what.replace("_", " "), _text(n)] for stage, what, n in counts)]


def _pairs(heading: str, values: Mapping[str, Any]) -> Rows:
    return [[heading, "value"], *([name.replace("_", " "), _text(value)] for name, value in flatten(values))]


def _text(value: object) -> str:
    return f"{round(value, 4):,}" if isinstance(value, int | float) else str(value)
