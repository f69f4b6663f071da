import numpy as np
import pyarrow.parquet as pq
import pytest

from recmodels.errors import ModelError
from recmodels.models.content.model import ContentSettings
from recmodels.training.tuned_vectors import write_tuned_vectors
from tests.recmodels.planted import write_planted


def tuned(folder, task, change=lambda rows: None):
    dataset = write_planted(folder, task, lambda tables: change(tables["interactions.parquet"]))
    write_tuned_vectors(dataset, folder / "tuned.parquet", ContentSettings(dimension=4), "cpu")
    return pq.read_table(folder / "tuned.parquet")


@pytest.mark.parametrize(("task", "target"), [("labels", "label"), ("ratings", "rating")])
def test_only_the_training_positives_are_learned(tmp_path, task, target):
    def scramble_all_other_rows(rows):
        is_learned = (rows["split"] == "train") & (rows[target] == rows[target].max())
        rows["item_idx"] = np.where(is_learned, rows["item_idx"], 7)

    one, other = tuned(tmp_path / "one", task), tuned(tmp_path / "other", task, scramble_all_other_rows)
    assert one["vector"].equals(other["vector"])
    assert one.schema.metadata[b"format_version"] == b"1"


def test_a_dataset_without_positives_is_refused(tmp_path):
    with pytest.raises(ModelError, match="no behaviour"):
        tuned(tmp_path, "ratings", lambda rows: rows["rating"].fill(3))
