"""Download raw data and read it into tables.

`catalog` lists the known datasets, `download` fetches their files, `tables` parses CSV and Parquet, and `readers` has
one reader for each family of datasets.
"""
