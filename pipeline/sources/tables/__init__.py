"""Read delimited text and Parquet into validated, typed columns. `table_reader.TableReader` is the entry point."""
