"""Capture database logs, and see any table as it was at any moment."""

from importlib import import_module
from typing import TYPE_CHECKING

from cdckit.model.errors import (
    BadInput,
    BadQuery,
    Error,
    IncompleteHistory,
    SourceError,
    StoreError,
    TargetError,
    UnknownTable,
)

if TYPE_CHECKING:
    from cdckit.api import Following, Result, Store, Summary, Table, doctor, open, setup

__all__ = [
    "BadInput",
    "BadQuery",
    "Error",
    "Following",
    "IncompleteHistory",
    "Result",
    "SourceError",
    "Store",
    "StoreError",
    "Summary",
    "Table",
    "TargetError",
    "UnknownTable",
    "doctor",
    "open",
    "setup",
]


def __getattr__(name: str) -> object:
    """Load DuckDB and Arrow on first use, so that `cdckit --help` need not."""
    if name in __all__:
        return getattr(import_module("cdckit.api"), name)
    raise AttributeError(f"module 'cdckit' has no attribute {name!r}")


def load_ipython_extension(shell: object) -> None:
    """`%load_ext cdckit` adds the `%%cdcsql` cell magic."""
    from cdckit.widgets.magic import register

    register(shell)


def __dir__() -> list[str]:
    return __all__
