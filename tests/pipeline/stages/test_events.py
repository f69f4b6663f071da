import itertools

import numpy as np
import polars as pl
import pytest

from pipeline.config.events import EventSettings
from pipeline.config.recipe_file import load_recipe
from pipeline.stages.filter.events import weigh_events
from recmill import RecmillError
from tests.made_up import manifest, prepare_own, table, with_ids

LOG = """user,item,event,quantity,date,price,description
ann,hat,View,,2024-01-01,9.5,Wool hat
ann,hat,purchase,2,2024-01-02,9.5,Wool hat
ann,coat,view,,2024-01-03,80,
ann,belt,purchase,3,2024-01-04,20,Belt
ann,belt,purchase,-1,2024-01-05,20,damaged
ann,sock,purchase,1,2024-01-06,2,Sock
ann,sock,refund,1,2024-01-07,2,Sock
ann,coat,view,,2024-01-08,80,Coat
bo,belt,purchase,1,2024-01-09,20,Belt
bo,coat,advert,,2024-01-10,80,
bo,sock,scroll,,2024-01-11,2,Sock
bo,hat,view,,2024-01-12,9.5,Wool hat
ann,hat,purchase,1,2024-01-21,9.5,Wool hat
"""
SETTINGS = {
    "task": "ranking",
    "events.weights": "{view = 1, Purchase = 5, refund = -1, advert = 0}",
    "split.valid_from": "2024-01-12",
    "split.test": 0,
}


def prepare(tmp_path, settings=None, text=LOG):
    return prepare_own(tmp_path, {"interactions.csv": text}, SETTINGS | (settings or {}))


def test_types_and_quantities_give_the_weights_and_every_dropped_row_is_counted(tmp_path, caplog):
    result = prepare(tmp_path, {"events.targets": "purchase"})
    assert with_ids(result).select("user_id", "item_id", "weight", "is_target", "split").rows() == [
        ("bo", "belt", 5, True, "train"),
        ("bo", "hat", 1, False, "valid"),
        ("ann", "hat", 1, False, "train"),
        ("ann", "hat", 10, True, "train"),
        ("ann", "coat", 1, False, "train"),
        ("ann", "belt", 10, True, "train"),
        ("ann", "coat", 1, False, "train"),
        ("ann", "hat", 5, True, "valid"),
    ]
    dropped = {reason: count for reason, count in manifest(result)["dropped"]["filter"].items() if count}
    assert dropped == {"event_type_not_listed": 1, "weight_is_0": 1, "return": 2, "cancelled_by_return": 1}
    assert "events.weights lacks their type: 'scroll'" in caplog.text
    assert table(result, "items")["title"].to_list() == ["Wool hat", "Belt", "Coat", "Sock"]
    # What was only viewed may be recommended, and what was sent back may not.
    assert table(result, "seen").rows() == [(0, 1), (1, 0), (1, 1), (1, 3)]


def test_dropped_returns_leave_their_purchases(tmp_path):
    rows = with_ids(prepare(tmp_path, {"events.returns": "drop"})).filter(user_id="ann")
    assert rows.filter(pl.col("item_id").is_in(["belt", "sock"]))["weight"].to_list() == [15, 5]


def test_returns_cancel_the_latest_earlier_purchases_as_a_stack_would():
    rng = np.random.default_rng(0)
    item, quantity = np.sort(rng.integers(40, size=400)), rng.choice([-4, -1, 1, 2, 3], size=400)
    rows = pl.DataFrame({"user_idx": 0, "item_idx": item, "weight": quantity.tolist()}).with_row_index("position")
    left = quantity.clip(0)
    for row, earlier in itertools.product(range(400), range(399, -1, -1)):
        if earlier < row and item[earlier] == item[row]:
            taken = min(left[earlier], max(0, -quantity[row]))
            left[earlier], quantity[row] = left[earlier] - taken, quantity[row] + taken
    kept = weigh_events(rows, EventSettings()).kept
    assert kept.select("position", "weight").rows() == [(row, left[row]) for row in left.nonzero()[0]]


def test_weights_halve_with_each_half_life_before_the_newest_training_row(tmp_path):
    text = "user,item,date\na,x,2024-01-01\na,y,2024-01-06\nb,x,2024-01-11\nb,y,2024-01-16\n"
    result = prepare(tmp_path, {"events.weights": {}, "events.half_life_days": 5}, text)
    assert with_ids(result)["weight"].to_list() == [0.25, 0.5, 1, 2]


def test_leave_last_out_holds_out_the_last_targets(tmp_path):
    types = ["view", "buy", "view", "buy", "view"]
    text = "user,item,event\n" + "".join(f"a,{item},{kind}\n" for item, kind in enumerate(types))
    result = prepare_own(tmp_path, {"interactions.csv": text}, {"task": "next-item", "events.targets": "buy"})
    assert with_ids(result)["split"].to_list() == ["train", "valid", "valid", "test", "test"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"split.valid_from": "2024-01-07", "split.test_from": "2024-01-09T01:00+01:00"}, (6, 2, 2)),
        ({"split.valid_days": 3, "split.test_days": 1}, (6, 3, 1)),
        ({"split.valid_days": 2, "split.test": 0}, (8, 2, 0)),
        ({"split.test_from": "2024-01-06"}, (4, 1, 5)),
    ],
)
def test_a_split_goes_by_dates_or_by_the_latest_days(tmp_path, settings, expected):
    text = "user,item,rating,date\n" + "".join(f"{day % 2},{day},{day},2024-01-{day:02}\n" for day in range(1, 11))
    rows = table(prepare_own(tmp_path, {"interactions.csv": text}, settings), "interactions").sort("timestamp")
    assert rows["split"].to_list() == np.repeat(["train", "valid", "test"], expected).tolist()


def test_a_later_repeat_leaves_a_bare_pair_in_the_training_period(tmp_path):
    text = "user,item,date\na,x,2024-01-01\nb,y,2024-01-02\nb,z,2024-01-13\na,x,2024-01-14\n"
    result = prepare(tmp_path, {"task": "auto", "events.weights": {}}, text)
    assert with_ids(result).filter(user_id="a", sampled=False).select("item_id", "split").rows() == [("x", "train")]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "labels"}, "events.weights describes a log of events"),
        ({"columns.ignore": "event"}, "no column of event types"),
        ({"events.weights": {"buy": 1}}, "No row has a type of events.weights.*\n.*'purchase', 'view'"),
        ({"events.weights": "view"}, "Give it names and numbers"),
        ({"events.weights.view": "high"}, "events.weights cannot be 'high'"),
        ({"events.targets": "advert"}, "give it a positive weight"),
        ({"events.weights": {"view": 0}}, "No event is left"),
        ({"source.repeats": "first"}, "set events.repeats=false"),
        ({"split.valid_from": "2025-01-01"}, "leaves no valid rows.* from 2024-01-01 00:00 to 2024-01-21"),
        ({"split.valid_from": "12/01/2024"}, "write a date as in"),
        ({"split.kind": "hash"}, "split.valid_from needs split.kind=time"),
    ],
)
def test_settings_that_do_not_fit_the_log_are_refused(tmp_path, settings, message):
    with pytest.raises(RecmillError, match=message):
        prepare(tmp_path, settings)


def test_a_setting_changes_one_weight_of_the_recipe(tmp_path):
    (tmp_path / "log.toml").write_text('extends = "custom"\n[events.weights]\nview = 1\n"cart.add" = 2\n')
    recipe = load_recipe(str(tmp_path / "log.toml"), {"events.weights.view": "0.5"})
    assert recipe.events.weights == {"view": 0.5, "cart.add": 2}
