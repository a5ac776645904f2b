"""Under each view: the Python that reproduces it, and its export."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import ipywidgets as widgets

from cdckit.model.errors import Error
from cdckit.query.result import Result
from cdckit.widgets.parts import Words, button, row, show, styled
from cdckit.widgets.reads import Read

if TYPE_CHECKING:
    from cdckit.api import Store


class Shown(Protocol):
    @property
    def read(self) -> Read: ...
    @property
    def result(self) -> Result: ...


class Footer(widgets.VBox):  # type: ignore[misc]
    def __init__(self, store: "Store") -> None:
        self._store, self._warned, self._suggested = store, "", ""
        self._shown: Mapping[str, Shown] = {}
        self.code, self.message = Words("code"), Words("note")
        self.which = widgets.Dropdown(description="Export")
        self.which.observe(lambda _: self._suggest_path(), "value")
        self.path = widgets.Text(description="to", tooltip="Ends in .csv, .parquet, .xlsx, .jsonl, .arrow or .duckdb")
        super().__init__([self.code, row(self.which, self.path, button("Save", self.save, "download"), self.message)])
        styled(self, "column", "footer")

    def describe(self, shown: Mapping[str, Shown], main: str | None) -> None:
        self._shown, self._warned = shown, ""
        self.code.say("\n".join(f"{name} = {each.read.code}" for name, each in shown.items()))
        self.which.options = list(shown)
        self.which.value = main
        self._suggest_path()
        self.message.say()
        show(self, shown)

    def save(self) -> None:
        path = self.path.value.strip()
        try:
            if Path(path).expanduser().is_file() and self._warned != path:
                self._warned = path
                return self.message.say(f"{path} exists. Press Save again to replace it.")
            self._warned = ""
            return self.message.say(repr(self._store.export(self._shown[self.which.value].result, path)))
        except (Error, OSError, RuntimeError) as error:  # the last for a ~user who does not exist
            return self.message.say(str(error), "Not saved.")

    def _suggest_path(self) -> None:
        """A path that the user typed stays."""
        if (shown := self._shown.get(self.which.value)) and self.path.value in ("", self._suggested):
            self.path.value = self._suggested = re.sub(r"[^\w.-]", "_", f"{shown.read.table}-{self.which.value}.csv")
