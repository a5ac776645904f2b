"""Parquet segments, the catalog that lists them, and commits. Knows no source."""
