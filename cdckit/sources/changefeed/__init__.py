"""CockroachDB changefeeds."""
