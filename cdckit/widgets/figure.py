"""Show Altair charts with no network. One widget holds a view's charts, since each carries all of Vega."""

import hashlib
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from cdckit.charts import BRUSH, Chart
from cdckit.widgets.parts import STATIC


class Figure(anywidget.AnyWidget):
    """The first chart takes the full width, and the others go in two columns below it."""

    specs = traitlets.List[dict[str, Any]]().tag(sync=True)
    brush = traitlets.Unicode(BRUSH).tag(sync=True)

    def __init__(self, on_brush: Callable[[float, float], None] | None = None) -> None:
        self._esm = _script()
        super().__init__()
        if on_brush:
            self.on_msg(lambda _, span, buffers: on_brush(*span))

    def draw(self, *charts: Chart) -> None:
        self.specs = [chart.to_dict(validate=False) for chart in charts]


@cache
def _script() -> str:
    """Bundling takes a second, so the bundle is kept in the user's cache folder where that is possible."""
    own = (STATIC / "figure.js").read_text("utf-8")
    digest = hashlib.sha256((version("vl-convert-python") + own).encode()).hexdigest()[:16]
    path = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "cdckit" / f"figure-{digest}.js"
    with suppress(OSError):
        return path.read_text("utf-8")
    import vl_convert

    script = vl_convert.javascript_bundle(own)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(uuid.uuid4().hex)
        draft.write_text(script, "utf-8")
        draft.replace(path)
    return script
