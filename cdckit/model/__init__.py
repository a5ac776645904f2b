"""Schemas, change batches, points and errors: the words that every other layer shares."""
