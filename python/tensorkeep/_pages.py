"""A page, and the results that have one."""

import html
import os
from collections.abc import Callable
from typing import Any, Self

from tensorkeep import _native
from tensorkeep._checkpoint import Location


class Page:
    """One HTML document that needs no server and makes no request. A notebook shows it."""

    def __init__(self, document: str) -> None:
        self.html = document

    def save(self, path: Location) -> None:
        """Writes it to a file. It replaces an earlier page, and nothing else."""
        _native.save_page(self.html, os.fspath(path))

    def __repr__(self) -> str:
        return f"<tensorkeep.Page of {len(self.html) // 1024} KiB>"

    def _repr_html_(self) -> str:
        # The frame keeps the page's style and script apart from the notebook's.
        frame = 'title="tensorkeep" sandbox="allow-scripts" style="width: 100%; height: 760px; border: 0"'
        return f'<iframe {frame} srcdoc="{html.escape(self.html)}"></iframe>'


class Pictured:
    """A result that a notebook shows as its page. A pickled copy keeps the figures, and has no page."""

    def _drawn_by(self, draw: Callable[[], str]) -> Self:
        vars(self)["_draw"] = draw
        return self

    def page(self) -> Page:
        """Draws it, which may read tensors again."""
        if "_draw" not in vars(self):
            raise ValueError("only the result that tensorkeep returned has a page, and this is a copy")
        return Page(vars(self)["_draw"]())

    def _repr_html_(self) -> str | None:
        return self.page()._repr_html_() if "_draw" in vars(self) else None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_draw"}
