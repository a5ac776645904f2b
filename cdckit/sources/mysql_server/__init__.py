"""A running MySQL or MariaDB server, as `mysql://user@host/db`. Nothing here writes to it."""
