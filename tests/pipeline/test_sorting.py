import numpy as np
import polars as pl
import pytest

from pipeline import sorting


@pytest.mark.parametrize("users", [1, 5, 16, 17, 300])
def test_a_partitioned_sort_equals_one_stable_sort(monkeypatch, users):
    rng = np.random.default_rng(users)
    rows = pl.DataFrame({"user": rng.integers(users, size=900), "item": rng.integers(4, size=900)}).with_row_index()
    monkeypatch.setattr(sorting, "ROWS_IN_ONE_SORT", 10)
    assert sorting.sort_by_index(rows, "user", "item").rows() == sorted(rows.rows(), key=lambda row: row[1:])


def test_a_sort_by_ids_is_stable_and_puts_shorter_ids_first():
    ids = np.random.default_rng(0).choice(["9", "10", "b", "é", ""], (2, 200))
    rows = pl.DataFrame({"user": ids[0], "item": ids[1]}).with_row_index()
    expected = sorted(rows.rows(), key=lambda row: [(len(text.encode()), text) for text in row[1:]])
    assert sorting.sort_by_id(rows, "user", "item").rows() == expected


def test_ids_are_indexed_in_natural_order_whatever_was_a_category_before():
    earlier = pl.Series(["b", "10", "zz"], dtype=pl.Categorical)
    distinct, indexes = sorting.factorize(pl.Series("id", ["10", "9", "b", "9", None]))
    assert distinct.to_list() == ["", "9", "b", "10"]
    assert indexes.to_list() == [3, 1, 2, 1, 0]
    assert earlier.to_list() == ["b", "10", "zz"]


@pytest.mark.parametrize("values", [[7, -3, 7, 0], [7, 2**50, 7], [7, None, 7], ["b", "a", "b"], ["b", None], []])
def test_dictionary_encoding_and_arrow_keep_the_values(values):
    rows = pl.DataFrame({"value": pl.Series(values, dtype=None if values else pl.Int64)}).cast(
        {pl.String: pl.Categorical}
    )
    distinct, indexes = sorting.dictionary_encode(rows["value"])
    assert (distinct.gather(indexes).to_list(), len(distinct)) == (values, len(set(values)))
    assert pl.DataFrame(sorting.to_arrow(rows)).equals(rows)


def test_a_code_without_a_key_becomes_null():
    codes = pl.Series("code", [7, 0, 3, 9])
    assert sorting.map_codes(codes, pl.Series([3, 7]), pl.Series(["a", "b"])).to_list() == ["b", None, "a", None]
