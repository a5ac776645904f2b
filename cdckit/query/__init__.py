"""The SQL behind every answer, and the results that run it. Knows no source."""
