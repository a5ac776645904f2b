"""The Row history view: who last set each cell of a row, and every change to it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cdckit.model.errors import BadQuery
from cdckit.model.summary import counted
from cdckit.query.row_keys import RowKey
from cdckit.widgets.cells import Changes, Figures, typeable
from cdckit.widgets.panel import Panel
from cdckit.widgets.parts import Quiet, Words, column, row, show, text_box
from cdckit.widgets.reads import Read

if TYPE_CHECKING:
    from cdckit.api import Store


class RowHistory(Panel):
    """Blame is as of the range's end. The history is whole, and follows the row through changes of its key."""

    def __init__(self, store: "Store", table: str | None = None, key: RowKey = None, **options: Any) -> None:
        self._key, self._quiet = key, Quiet()
        self._keyed: str | None = None  # the table that the key is of
        super().__init__(store, table, **options)

    def _build(self) -> tuple[Sequence[Any], Sequence[Any]]:
        self.key_boxes, self.prompt = row(), Words("note")
        self.blame_heading, self.history_heading = Words("heading"), Words("heading")
        self.blame, self.history = self._grid(10), self._grid(10, filterable=True)
        self._found = column(self.blame_heading, self.blame, self.history_heading, self.history)
        return [self.key_boxes], [self.prompt, self._found]

    def show_row(self, key: RowKey) -> None:
        self._key, self._keyed = key, None
        if self.app:
            self.app.open_view(self)
        else:
            self.reload()

    def _load(self) -> None:
        table = self._table
        key = self._parts(table.key) if self._keyed in (None, table.name) else ()
        self._key, self._keyed = key, table.name
        self._offer_boxes(table.key, key)
        show(self._found, key)
        if not key:
            ask = "Type a row's key" + ", or click a row in another view" * bool(self.app)
            return self.prompt.say(
                f"{ask}." if table.key else f"{table.name} has no key, so no row of it can be named."
            )
        self.prompt.say()
        given = key[0] if len(key) == 1 else key
        self._blame(Read(table.name, "blame", {"key": given, "at": self.toolbar.span["until"], "partial": False}))
        read = Read(table.name, "history", {"key": given})
        empty = "No row ever had this key"
        self._fill("history", self.history, read, Changes(), order=["_seq"], empty=empty, once=True)
        return self.history_heading.say(counted(self.history.page["total"], "change"), "History")

    def _blame(self, read: Read) -> None:
        try:
            figures = Figures("_position", verbatim=2)
            self._partial_if_need_be(read, lambda read: self._fill("blame", self.blame, read, figures))
            self.blame_heading.say("the change that last set each cell", "Blame")
        except BadQuery as missing:
            self.blame_heading.say(str(missing).partition(" history()")[0], "Blame")
        show(self.blame, "blame" in self._shown)

    def _parts(self, names: Sequence[str]) -> tuple[Any, ...]:
        key = self._key
        parts = [key.get(name) for name in names] if isinstance(key, dict) else key
        return tuple(map(typeable, parts if isinstance(parts, tuple | list) else [] if key is None else [key]))

    def _offer_boxes(self, names: Sequence[str], key: tuple[Any, ...]) -> None:
        if [box.description for box in self.key_boxes.children] != list(names):
            self.key_boxes.children = [text_box(name, "", self._typed) for name in names]
        with self._quiet():
            for box, part in zip(self.key_boxes.children, key or [""] * len(names), strict=False):
                box.value = str(part)

    def _typed(self) -> None:
        typed = tuple(box.value for box in self.key_boxes.children)
        if not self._quiet.on and all(typed):
            self._key = typed
            self.reload()
