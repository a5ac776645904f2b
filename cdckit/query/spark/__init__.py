"""Run the SQL that was written for DuckDB on Spark. sqlglot renders it; this package covers where the two differ."""
