"""Connect to SQLite and PostgreSQL through ADBC, and read tables from them."""
