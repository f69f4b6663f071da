"""Copy the tables of a database, of S3 or of a DataFrame to local files, which are then read as any others are."""
