"""Item vectors tuned to behaviour: the map of the model `content`, fitted on a dataset of any task."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import Tensor

from recmodels.data.dataset import Dataset, load_dataset
from recmodels.data.dataset_folder import ITEMS, read_manifest
from recmodels.data.histories import Histories
from recmodels.data.tables import read_table
from recmodels.errors import ModelError
from recmodels.models.content.item_content import ItemContent
from recmodels.models.content.model import Content, ContentSettings
from recmodels.nn.device import choose_device
from recmodels.recommender import FitContext
from recmodels.tasks import find_task
from recmodels.training.fit import fit_recommender

FORMAT_VERSION = 1


class _TunedContent(Content):
    """Refuses items without content in its own words, since the model's advice to choose another does not apply."""

    def learn(self, histories: Histories, device: torch.device) -> None:
        content = ItemContent.fit(self.features, device)
        if content.is_empty:
            raise ModelError(
                "There is nothing to tune: the items have no vectors, and no two share a word, tag or attribute.\n"
                "Give an items table and set text.enabled=true or tfidf.enabled=true, or set own_vectors.path."
            )
        self.learn_from(content, histories, device)


def write_tuned_vectors(dataset_folder: Path, out: Path, settings: ContentSettings, device: str) -> int:
    """Tune vectors on a dataset's training rows under its seed, write every item's to a file, and return how many."""
    manifest, dataset = read_manifest(dataset_folder), load_dataset(dataset_folder, settings)
    vectors = tune_vectors(dataset, settings, FitContext(manifest["recipe"]["seed"], choose_device(device)))
    train = dataset.splits["train"]
    table = read_table(dataset_folder / ITEMS).select(["item_idx", "item_id"])
    table = table.append_column("vector", pa.FixedSizeListArray.from_arrays(vectors.numpy().ravel(), vectors.shape[1]))
    counts = torch.bincount(train.item[~train.sampled], minlength=len(table))
    table = table.append_column("n_training_rows", pa.array(counts.numpy()))
    # A copy of the file has no manifest beside it, so the file itself says what it has learned.
    metadata = {"format_version": str(FORMAT_VERSION), "dataset_key": manifest["key"]}
    pq.write_table(table.replace_schema_metadata(metadata), out)
    return len(table)


def tune_vectors(dataset: Dataset, settings: ContentSettings, context: FitContext) -> Tensor:
    """Fit the map on the training rows' positives, and return the (items, dimension) vectors on the CPU."""
    features, train = dataset.features, dataset.splits["train"]
    positives = train.select(features.task.is_relevant(train.target, features))
    if not (torch.bincount(positives.user) > 1).any():
        raise ModelError(
            "No user has two positives among the training rows, so there is no behaviour to tune vectors to.\n"
            "Use more data. Of ratings, only those above the mean count, and under task=ranking those above "
            "labels.threshold."
        )
    rows = replace(positives, target=torch.ones(len(positives)))
    as_lists = Dataset(replace(features, task=find_task("ranking")), {"train": rows})
    model, _ = fit_recommender(partial(_TunedContent, settings=settings), as_lists, context)
    assert isinstance(model, Content)
    return model.tuned_vectors.cpu()
