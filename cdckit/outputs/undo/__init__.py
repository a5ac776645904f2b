"""Scripts that take changes back.

`scope` picks the changes, and `gaps` checks that the log shows them all. `parts` reads them, and `events` gives them
newest first as literals. `rewind` works out what each row needs and what was edited since, and `statements` words
that in a dialect. `script` writes it down as it comes, and `plan` is what users hold.
"""
