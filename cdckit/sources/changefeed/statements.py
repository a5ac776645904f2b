"""Write the statement that starts a changefeed."""

from collections.abc import Sequence

# Resolved messages come no more often than checkpoints do.
FEED_OPTIONS = ("updated", "diff", "resolved='1s'", "min_checkpoint_frequency='1s'", "split_column_families")


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def quoted(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def create_changefeed(tables: Sequence[str], options: Sequence[str], sink: str | None = None) -> str:
    """With no sink, its messages are the statement's rows."""
    into = f"\n  INTO {literal(sink)}" if sink else ""
    return f"CREATE CHANGEFEED FOR TABLE {', '.join(tables)}{into}\n  WITH {', '.join(options)}"
