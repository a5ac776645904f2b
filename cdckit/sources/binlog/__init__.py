"""MySQL and MariaDB binary logs: bytes to events, events to transactions, rows to Arrow."""
