import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

from recmodels.data import streaming
from recmodels.data.batches import Batches
from recmodels.errors import ModelError
from tests.recmodels.planted import write_planted, write_planted_lists


@pytest.fixture(params=[10**9, 0], ids=["loaded", "streamed"])
def stream_above(request, monkeypatch):
    monkeypatch.setattr(streaming, "BUFFER_ROWS", 100)
    return request.param


def row_ids(batches):
    return torch.cat([batch["row_id"] for batch in batches]).tolist()


@pytest.mark.parametrize(("processes", "batch_size"), [(1, 64), (2, 2), (3, 239), (7, 5000)])
def test_processes_get_equally_many_batches_and_every_row_as_often_as_it_counts(
    tmp_path, monkeypatch, processes, batch_size, stream_above
):
    def repeat_one(tables):
        rows = tables["interactions.parquet"]
        rows["repeat"][np.argmax(rows["split"] == "train")] = 3

    folder, shares = write_planted(tmp_path, "ratings", repeat_one), []
    monkeypatch.setenv("WORLD_SIZE", str(processes))
    for rank in range(processes):
        monkeypatch.setenv("RANK", str(rank))
        batches = Batches(folder, "train", batch_size, shuffle=True, seed=0, stream_above=stream_above)
        shares.append(list(batches))
        assert len(shares[-1]) == len(batches) == len(shares[0])
        assert all(0 < len(batch["rating"]) <= batch_size for batch in shares[-1])
    rows = pq.read_table(folder / "interactions.parquet").to_pylist()
    wanted = [row["row_id"] for row in rows if row["split"] == "train" for _ in range(row["repeat"])]
    assert sorted(row_ids(batch for share in shares for batch in share)) == wanted
    first = {name: column[0].item() for name, column in shares[0][0].items()}
    assert first.items() <= rows[first["row_id"]].items()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_workers_change_nothing_and_see_the_epoch(planted, stream_above):
    batches = Batches(planted["labels"], "train", 50, shuffle=True, seed=0, stream_above=stream_above)
    loader = DataLoader(batches, batch_size=None, num_workers=2, persistent_workers=True)
    first = row_ids(loader)
    assert first == row_ids(batches) != sorted(first)
    batches.set_epoch(1)
    assert row_ids(loader) == row_ids(batches) != first


def test_the_seed_decides_the_order(planted, stream_above):
    orders = [row_ids(Batches(planted["labels"], "train", 50, True, seed, None, stream_above)) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]


@pytest.mark.parametrize("task", ["labels", "next-item"])
def test_without_shuffling_a_stream_gives_the_batches_of_the_loaded_rows(planted, monkeypatch, task):
    monkeypatch.setattr(streaming, "BUFFER_ROWS", 20)
    loaded, streamed = (list(Batches(planted[task], "valid", 7, False, 0, None, limit)) for limit in (10**9, 0))
    torch.testing.assert_close(streamed, loaded, rtol=0, atol=0)


def test_a_stream_survives_the_pickling_for_a_spawned_worker(planted):
    batches = Batches(planted["ranking"], "train", 50, shuffle=True, seed=0, stream_above=0)
    torch.testing.assert_close(list(pickle.loads(pickle.dumps(batches))), list(batches), rtol=0, atol=0)


def test_too_few_rows_for_the_processes_are_refused(planted, monkeypatch, stream_above):
    monkeypatch.setenv("WORLD_SIZE", "5000")
    with pytest.raises(ModelError, match="fewer processes"):
        Batches(planted["labels"], "test", 8, shuffle=False, seed=0, stream_above=stream_above)


@pytest.mark.parametrize("task", ["ranking", "next-item"])
@pytest.mark.parametrize(("length", "width"), [(3, {"train": 3, "test": 3}), (None, {"train": 6, "test": 7})])
def test_a_history_holds_what_may_be_known_of_its_row(tmp_path, task, length, width, stream_above):
    def repeat_items_and_shuffle_times(tables):
        rows, rng = tables["interactions.parquet"], np.random.default_rng(0)
        rows["item_idx"], rows["timestamp"] = rng.integers(5, size=320), rng.integers(4, size=320)

    folder = write_planted_lists(tmp_path, task, repeat_items_and_shuffle_times)
    rows = pq.read_table(folder / "interactions.parquet").to_pylist()
    by_time = sorted(rows, key=lambda row: (row["timestamp"], row["row_id"]))

    def literal_history(row):
        events = [event for event in by_time if event["user_idx"] == row["user_idx"]]
        if row["split"] == "train" and task == "next-item":
            events = events[: events.index(row)]
        elif row["split"] == "train":
            events = [event for event in events if event["item_idx"] != row["item_idx"]]
        known = ("train", "valid") if row["split"] == "test" else ("train",)
        return [event["item_idx"] for event in events if event["split"] in known]

    for split, size in (width | {"valid": width["train"]}).items():
        (batch,) = Batches(folder, split, 1000, shuffle=True, seed=0, history_length=length, stream_above=stream_above)
        assert list(batch) == ["row_id", "user_idx", "item_idx", "weight", "history"]
        expected = [([30] * size + literal_history(rows[row_id]))[-size:] for row_id in batch["row_id"]]
        assert batch["history"].tolist() == expected


@pytest.mark.parametrize(("task", "length", "target"), [("labels", None, "label"), ("ranking", 0, "weight")])
def test_batches_without_histories_have_only_the_rows(planted, task, length, target):
    batch = next(iter(Batches(planted[task], "train", 8, shuffle=False, seed=0, history_length=length)))
    assert list(batch) == ["row_id", "user_idx", "item_idx", target]


@pytest.mark.parametrize(
    ("task", "length", "message"),
    [("ranking", -1, "cannot be -1"), ("ranking", 2.5, "whole"), ("labels", 5, "task=ranking")],
)
def test_a_history_length_that_cannot_be_had_is_refused(planted, task, length, message):
    with pytest.raises(ModelError, match=message):
        Batches(planted[task], "train", 8, shuffle=False, seed=0, history_length=length)
