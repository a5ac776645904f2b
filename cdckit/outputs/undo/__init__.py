"""Scripts that take changes back.

`scope` picks the changes, `events` reads them newest first as literals, `rewind` works out what each row needs and
what was edited since, a dialect words the statements, and `plan` puts the script together.
"""
