"""A summary of what changed in a stretch of time, as a page or a workbook."""
