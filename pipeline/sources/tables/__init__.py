"""Read delimited text and Parquet into validated, typed columns. `records.RecordReader` is the entry point."""
