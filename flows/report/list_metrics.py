"""The sections on the metrics of a list task's model, beside those of popularity."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from flows.report.colours import Style
from flows.report.sections import Section, Table
from flows.report.summary import (
    MAIN_LIST_METRICS,
    PART_CAPTIONS,
    POPULARITY,
    format_p,
    shown_parts,
    unfound_cold_items_note,
)
from flows.runtime.results import Metrics


def list_metric_tables(results: Mapping[str, Any], labels: list[str]) -> Iterator[Table]:
    """Yield a table for each split and each part of the test rows. `labels` names the model and then the baseline."""
    own, popular, parts = _metrics_by_part(results)
    for part in parts:
        if part in results["metrics"]:
            yield _split_table(results, part, labels)
        else:
            caption = f"{PART_CAPTIONS[part]} There are {own[part]['rows']:,}, of {own[part]['users']:,} users."
            rows = ([name, f"{own[part][name]:.4f}", f"{popular[part][name]:.4f}"] for name in own[part] if "@" in name)
            yield Table(caption, [["metric", *labels], *rows])


def summary_section(results: Mapping[str, Any], styles: Mapping[str, Style]) -> Section:
    """Compare a model's lists with those of popularity, in a few sentences and a plot.

    Args:
        results: The contents of metrics.json.
        styles: The style of the model by its name, and after it that of the baseline.
    """
    section = Section("Summary", introduction=_verdict(results, next(iter(styles))))
    own, popular, parts = _metrics_by_part(results)
    metrics = [name for name in own["valid"] if name.startswith(MAIN_LIST_METRICS)]
    caption = f"The model beside {POPULARITY}. Where it is known, a line marks the 95% confidence interval over users."
    own_style, popular_style = styles.values()
    with section.plot(caption, len(parts), 1.3 + 0.35 * len(metrics), styles) as panels:
        for axes, part in zip(panels, parts, strict=True):
            intervals = results["intervals"].get(part, {})
            _plot_bars(axes, -0.2, {name: own[part][name] for name in metrics}, intervals, own_style)
            _plot_bars(axes, 0.2, {name: popular[part][name] for name in metrics}, {}, popular_style)
            axes.set_yticks(range(len(metrics)), metrics if axes is panels[0] else [""] * len(metrics))
            axes.set_title(part.replace("_", " "))
            axes.locator_params(axis="x", nbins=4)
            axes.invert_yaxis()
        for axes in panels:
            axes.set_xlim(0, max(panel.get_xlim()[1] for panel in panels))
    return section


def _metrics_by_part(results: Mapping[str, Any]) -> tuple[Metrics, Metrics, list[str]]:
    """Return the model's metrics, those of popularity, and the splits and parts that are shown."""
    own, popular = results["metrics"] | results["breakdown"], results["popularity"] | results["popularity_breakdown"]
    return own, popular, [*results["metrics"], *shown_parts(results)]


def _verdict(results: Mapping[str, Any], model: str) -> str:
    split = "test" if "test" in results["metrics"] else "valid"
    own, popular = results["metrics"][split], results["popularity"][split]
    sentences = [
        f"On average, the top 10 of {model} holds {own['recall@10']:.1%} of a user's "
        f"{'test' if split == 'test' else 'validation'} items, and popularity's holds {popular['recall@10']:.1%}.",
        f"Their NDCG@10 is {own['ndcg@10']:.4f} and {popular['ndcg@10']:.4f}.",
        unfound_cold_items_note(results),
    ]
    return " ".join(filter(None, sentences))


def _split_table(results: Mapping[str, Any], split: str, labels: list[str]) -> Table:
    intervals, tests = (results[key].get(split, {}) for key in ("intervals", "against_popularity"))
    rows = [["metric", labels[0], "95% interval", labels[1], "paired t-test"]]
    for name, value in results["metrics"][split].items():
        interval = "[{:.4f}, {:.4f}]".format(*intervals[name]) if name in intervals else ""
        p = format_p(tests[name]["p"]) if name in tests else ""
        rows.append([name, f"{value:.4f}", interval, f"{results['popularity'][split][name]:.4f}", p])
    return Table(PART_CAPTIONS[split], rows)


def _plot_bars(
    axes: Axes, offset: float, values: Mapping[str, float], intervals: Mapping[str, list[float]], style: Style
) -> None:
    margins = [intervals[name][1] - value for name, value in values.items()] if intervals else None
    axes.barh(np.arange(len(values)) + offset, list(values.values()), 0.38, xerr=margins, color=style["color"])
