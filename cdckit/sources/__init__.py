"""Readers that turn a database log into change batches and a table timeline."""
