"""Debezium and changefeed topics, read from Kafka."""
