"""The `%%cdcsql` cell magic."""

import argparse
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from IPython.core.error import UsageError

import cdckit
from cdckit.store.urls import is_url

if TYPE_CHECKING:
    from cdckit.api import Result, Store

_USAGE = "%%cdcsql [STORE] [--at POINT] [--partial] [--into NAME]"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. Write {_USAGE}")


def register(shell: Any) -> None:
    def cdcsql(line: str, cell: str) -> "Result":
        """Run the cell as `store.sql()`: %%cdcsql [STORE] [--at POINT] [--partial] [--into NAME]

        STORE is a variable or a folder, and may be left out where one variable holds a store.
        """
        options = _options(line)
        try:
            result = _store(shell.user_ns, options.store).sql(cell, options.at, options.partial)
        except cdckit.Error as error:
            raise UsageError(str(error)) from None  # shown without a traceback
        if options.into:
            shell.user_ns[options.into] = result
        return result

    shell.register_magic_function(cdcsql, "cell")


def _options(line: str) -> argparse.Namespace:
    parser = _Parser(add_help=False)
    parser.add_argument("store", nargs="?")
    parser.add_argument("--at")
    parser.add_argument("--partial", action="store_true")
    parser.add_argument("--into")
    try:
        return parser.parse_args(shlex.split(line))
    except ValueError as error:
        parser.error(str(error))


def _store(variables: dict[str, Any], given: str | None) -> "Store":
    stores = {name: value for name, value in variables.items() if isinstance(value, cdckit.Store)}
    if given in stores:
        return stores[given]
    if given and (is_url(given) or Path(given).expanduser().is_dir()):
        return cdckit.open(given)
    if given:
        raise UsageError(f"{given} is neither a variable that holds a store nor a store's folder.")
    named = {store.path: store for name, store in stores.items() if not name.startswith("_")}
    if len(named) != 1:
        raise UsageError(f"Variables hold {len(named)} stores, so say which to query: {_USAGE}")
    return named.popitem()[1]
