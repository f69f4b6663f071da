"""The functions on a dataset's item vectors. Each has a Prefect flow with the same arguments."""

from collections.abc import Mapping
from typing import Any

from flows.jobs.probe import ProbeJob
from flows.runtime.errors import public
from flows.runtime.launch import launch
from flows.runtime.request import StrPath, make_request
from flows.runtime.results import Probed


@public
def probe(
    recipe: StrPath,
    *,
    source: StrPath | None = None,
    imdb: StrPath | None = None,
    settings: Mapping[str, Any] | None = None,
    data_dir: StrPath | None = None,
    device: str = "auto",
    prefect: bool = False,
    dask: str | None = None,
) -> Probed:
    """Compare a dataset's item vectors on cold items, using no test row. The other arguments are those of `prepare`.

    Args:
        recipe: A recipe, or a dataset that is already prepared.

    Example:
        >>> probed = recmill.probe("shop/recipe.toml")
        >>> sorted(row["name"] for row in probed.vectors)
        ['all together', 'attributes', 'random', 'tfidf', 'tfidf terms']
    """
    return launch(ProbeJob(make_request(recipe, None, source, imdb, settings, data_dir, device)), prefect, dask)
