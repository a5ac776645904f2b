"""Debezium events, from MySQL, PostgreSQL and YugabyteDB."""
