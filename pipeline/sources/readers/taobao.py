"""Read Taobao's display-advertising log (Alimama; Tianchi dataset 56). Its logged non-clicks are the negatives."""

import polars as pl

from pipeline.config.schema import ITEM_ID, LABEL, TIMESTAMP, USER_ID
from pipeline.sources.catalog import ITEM_ROWS, USER_ROWS
from pipeline.sources.readers import fields
from pipeline.sources.readers.raw_tables import RawTables
from pipeline.sources.tables import times, values
from pipeline.sources.tables.columns import Column
from pipeline.sources.tables.table_reader import TableReader

PRICE = "price"
# Each attribute's field, and the column that holds its code.
USER_CODES = {
    "segment": "cms_segid",
    "group": "cms_group_id",
    "gender": "final_gender_code",
    "age": "age_level",
    "spending": "pvalue_level",
    "shopping": "shopping_level",
    "occupation": "occupation",
    "city": "new_user_class_level",
}
AD_CODES = {"category": "cate_id", "campaign": "campaign_id", "customer": "customer", "brand": "brand"}


def _code_columns(headers: dict[str, str]) -> list[Column]:
    return [Column(name, (header,), values.digits, "a code", may_be_empty=True) for name, header in headers.items()]


_USER = Column(USER_ID, ("user", "userid"), values.digits, "a whole number")
_AD = Column(ITEM_ID, ("adgroup_id",), values.digits, "a whole number")
LOG = (
    _USER,
    _AD,
    Column(LABEL, ("clk",), values.label, "0 or 1"),
    Column(TIMESTAMP, ("time_stamp",), times.seconds, times.EXPECTED, fraction=times.nanoseconds),
)
PROFILES = (_USER, *_code_columns(USER_CODES))
ADS = (_AD, *_code_columns(AD_CODES), Column(PRICE, (PRICE,), values.number, "a number", may_be_empty=True))


def read(reader: TableReader) -> RawTables:
    """Read the click log, the ads' features and the users' profiles."""
    users, ads = reader.read_unique_by_id(USER_ROWS, PROFILES), reader.read_unique_by_id(ITEM_ROWS, ADS)
    return RawTables(
        items=ads,
        users=users,
        item_fields=pl.concat(
            [
                *(fields.categories(ads, ITEM_ID, name) for name in AD_CODES),
                fields.categories(ads, ITEM_ID, PRICE, _price_band(pl.col(PRICE))),
            ]
        ),
        user_fields=pl.concat(fields.categories(users, USER_ID, name) for name in USER_CODES),
        interactions=reader.read_interactions(LOG),
    )


def _price_band(price: pl.Expr) -> pl.Expr:
    """Bucket prices by powers of two, since they span many orders of magnitude."""
    low = pl.lit(2.0).pow((price.cast(pl.Float64).log(2) + 1e-9).floor()).cast(pl.Int64, strict=False)
    return pl.when(price < 1).then(pl.lit("under 1")).otherwise(pl.format("{}-{}", low, 2 * low))
