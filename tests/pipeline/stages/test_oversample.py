import polars as pl

from pipeline.partitioned import Partitioned
from pipeline.stages.oversample.builder import balance_classes
from tests.pipeline.stages.interactions import rng


def test_oversampling_balances_the_training_rows_alone():
    rows = pl.DataFrame(
        {"rating": [4.0] * 7 + [1.0] * 3 + [2.0] * 20, "split": ["train"] * 10 + ["valid", "test"] * 10}
    )
    balanced, added = balance_classes(Partitioned([rows[:8], rows[8:]]), rng())
    repeat = pl.concat(balanced)["repeat"].to_list()
    assert added == 4
    assert (repeat[:7], sorted(repeat[7:10]), repeat[10:]) == ([1] * 7, [2, 2, 3], [1] * 20)
