"""Keep current-state tables in a warehouse.

The planner compares the store with the watermarks in the target. Rows are worked out here and staged as Parquet, so a
dialect has only to load a file and spell a few statements.
"""
