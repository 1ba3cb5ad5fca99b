"""The builder of self-contained HTML pages."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import jinja2
import numpy as np

from .._utils.files import atomic_path
from .pictures import Picture, create_styled_figure

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

type Tone = Literal["plain", "good", "warning", "bad"]

MAX_ROWS = 1000
VISIBLE_ROW_COUNT = 10


@dataclass
class _Section:
    title: str
    blocks: list[tuple[str, dict[str, object]]] = field(default_factory=list)
    """The macro name and the arguments of each block."""


class Page:
    """An HTML page that needs no network connection and no other file.

    Build the page from top to bottom: each method appends to the current section. All text is escaped, so it
    is safe to pass names from a plate map.

    Parameters
    ----------
    title
        The main heading and the window title.
    subtitle
        A line below the main heading.
    """

    def __init__(self, title: str, *, subtitle: str = "") -> None:
        self.title, self.subtitle = title, subtitle
        self._sections = [_Section("")]

    def section(self, title: str, text: str = "") -> None:
        """Start a new section.

        Parameters
        ----------
        title
            The section heading, which is also listed in the page's menu.
        text
            An optional introductory paragraph.
        """
        self._sections.append(_Section(title))
        if text:
            self.text(text)

    def add(self, macro: str, **arguments: object) -> None:
        """Add a block. The other methods are wrappers for this one.

        Parameters
        ----------
        macro
            The name of a macro in ``templates/blocks.html``.
        **arguments
            The arguments of the macro.
        """
        self._sections[-1].blocks.append((macro, arguments))

    def heading(self, text: str) -> None:
        """Add a subheading, which the menu does not list.

        Parameters
        ----------
        text
            The subheading.
        """
        self.add("heading", text=text)

    def text(self, text: str) -> None:
        """Add a paragraph.

        Parameters
        ----------
        text
            Plain text. Markup is not interpreted.
        """
        self.add("paragraph", text=text)

    def note(self, text: str) -> None:
        """Add a paragraph in a smaller font, such as the legend of a table.

        Parameters
        ----------
        text
            Plain text. Markup is not interpreted.
        """
        self.add("note", text=text)

    def verdict(self, text: str, *, tone: Tone = "plain", details: Sequence[str] = ()) -> None:
        """Add a highlighted statement.

        Parameters
        ----------
        text
            The statement.
        tone
            The color: ``"plain"`` is blue, ``"good"`` green, ``"warning"`` amber and ``"bad"`` red.
        details
            The items of a bulleted list below the statement.
        """
        self.add("verdict", text=text, tone=tone, details=details)

    def facts(self, values: Mapping[str, Any]) -> None:
        """Add a row of headline figures.

        Parameters
        ----------
        values
            Numbers or text, by label. Numbers are formatted as in `table`.
        """
        self.add("facts", values=values)

    def settings(self, values: Mapping[str, Any]) -> None:
        """Add a two-column table of settings.

        Parameters
        ----------
        values
            The values by name. A value that is not a string is shown as JSON.
        """
        texts = [v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values.values()]
        self.table({"Setting": list(values), "Value": texts}, unfolded=len(texts))

    def table(
        self,
        columns: pl.DataFrame | Mapping[str, Any],
        *,
        limit: int = MAX_ROWS,
        unfolded: int = VISIBLE_ROW_COUNT,
    ) -> None:
        """Add a table that the reader can sort and filter.

        Parameters
        ----------
        columns
            A data frame, or sequences of equal length by column title. A cell is text, a number, None, or a
            list of `Picture` objects and captions. Floats are shown with three significant digits, and None,
            NaN and infinity as a dash.
        limit
            The maximum number of rows to include. If there are more, the page says so.
        unfolded
            The number of rows that are visible before the reader expands the table.
        """
        by_title = columns if isinstance(columns, Mapping) else columns.to_dict()
        row_count = max(map(len, by_title.values()), default=0)
        rows = list(zip(*(column[:limit] for column in by_title.values()), strict=True))
        is_numeric = [any(_is_finite_number(row[index]) for row in rows) for index in range(len(by_title))]
        self.add(
            "table",
            names=list(by_title),
            is_numeric=is_numeric,
            rows=rows,
            row_count=row_count,
            visible_row_count=unfolded,
        )

    def pictures(self, pictures: Iterable[Picture], *, width: int = 320) -> None:
        """Add a gallery. A click on a picture enlarges it.

        Parameters
        ----------
        pictures
            The pictures, with their captions.
        width
            The width of each picture in CSS pixels.
        """
        self.add("gallery", pictures=list(pictures), width=width)

    @contextmanager
    def figure(self, caption: str = "", *, size: tuple[float, float] = (7, 4)) -> Iterator[Figure]:
        """Add a matplotlib figure, which is embedded as SVG when the ``with`` block ends.

        Parameters
        ----------
        caption
            The text below the figure.
        size
            The width and height in inches.

        Yields
        ------
        matplotlib.figure.Figure
            An empty figure in the page's style. Its text is never parsed as mathtext.
        """
        with create_styled_figure(size) as figure:
            yield figure
            self.add("figure", picture=Picture.of_figure(figure, caption))

    def write(self, path: Path) -> Path:
        """Render the page and write it atomically.

        Parameters
        ----------
        path
            The HTML file to create or replace. Missing parent directories are created.

        Returns
        -------
        Path
            The value of `path`.
        """
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader(__package__),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["format_value"] = format_value
        environment.tests["finite_number"] = _is_finite_number
        html = environment.get_template("page.html").render(page=self, sections=self._sections)
        with atomic_path(path) as temporary_path:
            temporary_path.write_text(html, encoding="utf-8", errors="replace")
        return path


def format_value(value: Any) -> str:
    """Format a value for display: three significant digits for a float, and a dash for a missing value."""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if not _is_finite_number(value):
        return "\N{EN DASH}" if value is None or isinstance(value, Real) else str(value)
    if isinstance(value, Integral) or 999.5 <= abs(value) < 1e9:
        return f"{value:,.0f}"
    return f"{value + 0.0:.3g}"  # Adding 0.0 converts -0.0 to 0.0.


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
