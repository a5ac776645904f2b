"""Every expected failure. A message names the cause, the place and the next step.

Error
├── BadInput            a file or schema that cannot be read
├── BadQuery            SQL, a point or an option that cannot be used
│   └── UnknownTable
├── IncompleteHistory   the log cannot give an exact answer
├── SourceError         a server cannot be reached, refuses, or is not set up for capture
│   └── Disconnected    ... in a way that may pass
├── TargetError         a warehouse cannot be reached or written, or a sync would harm what is in it
└── StoreError          the store is busy, damaged, newer than this release, or cannot be written
    └── DiskFull
"""

from os import PathLike


class Error(Exception):
    """Base class of cdckit's errors."""


class BadInput(Error):
    def __init__(self, problem: str, file: str | PathLike[str] | None = None, offset: int | None = None) -> None:
        place = f"{file}" if offset is None else f"{file}, offset {offset}"
        super().__init__(problem if file is None else f"{place}: {problem}")
        self.file = file
        self.offset = offset


class BadQuery(Error):
    pass


class UnknownTable(BadQuery):
    pass


class IncompleteHistory(Error):
    def __init__(self, message: str, table: str | None = None, cause: str = "", span: str = "", remedy: str = ""):
        super().__init__(message)
        self.table = table
        self.cause = cause
        self.span = span
        self.remedy = remedy


class SourceError(Error):
    pass


class Disconnected(SourceError):
    pass


class TargetError(Error):
    pass


class StoreError(Error):
    pass


class DiskFull(StoreError):
    pass
