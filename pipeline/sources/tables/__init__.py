"""Read delimited text and Parquet into validated, typed columns. `records.TableReader` is the entry point."""
