"""The status of a capture that follows, redrawn until it ends."""

import threading
from collections.abc import Callable

import ipywidgets

from cdckit.model.grid import Grid


def live_display(draw: Callable[[], Grid], ends_soon: Callable[[], bool], stop: Callable[[], object]) -> dict[str, str]:
    """Return the widget's part of a MIME bundle."""
    text = ipywidgets.HTML(draw().html())
    text.add_class("jp-RenderedHTMLCommon")
    button = ipywidgets.Button(description="Stop")
    button.on_click(lambda _: stop())

    def redraw() -> None:
        while not ends_soon():
            text.value = draw().html()
        text.value, button.disabled = draw().html(), True

    threading.Thread(target=redraw, name="cdckit-display", daemon=True).start()
    bundle = ipywidgets.VBox([text, button])._repr_mimebundle_()
    return {kind: content for kind, content in bundle.items() if kind != "text/plain"}
