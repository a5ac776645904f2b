"""Small controls. All text that reaches markup is escaped here."""

import html
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from cdckit.charts import OP_COLORS
from cdckit.model.grid import printable
from cdckit.model.summary import counted

STATIC = Path(__file__).with_name("static")


def styled(widget: Any, *classes: str) -> Any:
    for name in classes:
        widget.add_class(f"cdc-{name}")
    return widget


def row(*children: Any) -> Any:
    return styled(widgets.HBox(children), "row")


def column(*children: Any) -> Any:
    return styled(widgets.VBox(children), "column")


def show(widget: Any, visible: object) -> None:
    widget.layout.display = None if visible else "none"


def button(label: str, action: Callable[[], object], icon: str = "", tooltip: str = "") -> Any:
    made = widgets.Button(description=label, icon=icon, tooltip=tooltip or label)
    made.on_click(lambda _: action())
    return made


def text_box(label: str, placeholder: str, action: Callable[[], object], value: str = "") -> Any:
    """It acts on Enter and on leaving it, and not on each key."""
    made = widgets.Text(value, description=label, placeholder=placeholder, continuous_update=False)
    made.observe(lambda _: action(), "value")
    return made


def choice(options: list[str], action: Callable[[], object], style: str = "choice") -> Any:
    made = widgets.ToggleButtons(options=options)
    made.observe(lambda _: action(), "value")
    return styled(made, style)


class Quiet:
    """Tells a control's change by the program from one by the user."""

    on = False

    @contextmanager
    def __call__(self) -> Iterator[None]:
        was, self.on = self.on, True
        try:
            yield
        finally:
            self.on = was


class Words(widgets.HTML):  # type: ignore[misc]
    """Plain text with an optional bold lead. It takes no room while empty."""

    def __init__(self, style: str, text: str = "", lead: str = "") -> None:
        super().__init__()
        styled(self, style)
        for name in ("tex2jax_ignore", "mathjax_ignore"):
            self.add_class(name)
        self.say(text, lead)

    def say(self, text: str = "", lead: str = "") -> None:
        self.text = f"{lead} {text}".strip()
        self.value = (f"<b>{_escaped(lead)}</b> " if lead else "") + _escaped(text)
        show(self, self.text)

    def count(self, counts: Mapping[str, int], note: str = "") -> None:
        """Row changes by operation, each with its colour."""
        labels = {op: counted(counts[op], op if op in _VERBS else f"{op} row") for op in OP_COLORS if counts.get(op)}
        self.say(" ".join([*labels.values(), note]))
        dots = (f'<span class="cdc-op" style="--op:{OP_COLORS[op]}">{label}</span>' for op, label in labels.items())
        self.value = f'{"".join(dots)}<span class="cdc-aside">{_escaped(note)}</span>'


_VERBS = ("insert", "update", "delete", "truncate")


def _escaped(text: str) -> str:
    return html.escape("\n".join(map(printable, text.split("\n"))))
