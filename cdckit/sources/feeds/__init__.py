"""What changefeeds and Debezium share: JSON to columns, types, order, repeats and schema versions."""
