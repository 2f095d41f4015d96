"""An evaluation as one page of HTML that needs no other file, and runs no script."""

import base64
import io
import json
import re
import warnings
from importlib.metadata import version

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from matplotlib import colormaps, colors, rc_context
from matplotlib.figure import Figure

from unbraid.errors import counted
from unbraid.evaluation.charts import draw_charts
from unbraid.evaluation.grids import Pixels
from unbraid.evaluation.result import Measurements
from unbraid.evaluation.sheets import printable
from unbraid.io.pictures import as_png
from unbraid.training.pair_data import UNNAMED_PAIRS


def render(result: Measurements, model_name: str | None, data_name: str | None) -> str:
    exhibits = result.exhibits
    data = data_name or exhibits.folder or counted(result.separation.n_images, exhibits.noun)
    return fill(
        "report.html",
        title=f"{model_name or result.model} on {data}, {exhibits.measured_on}",
        result=result,
        charts=draw_charts(result),
        settings=json.dumps(exhibits.settings, indent=2, ensure_ascii=False),
        unnamed=UNNAMED_PAIRS,
    )


def fill(template: str, **values: object) -> str:
    """A page, in which every label and name is escaped."""
    environment = Environment(
        loader=PackageLoader("unbraid.evaluation"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"png": _png, "svg": _svg, "shade": _shade, "percent": _percent}
    environment.filters |= {"counted": counted, "commands": _commands}
    return printable(environment.get_template(template).render(values, version=version("unbraid")))


def _commands(text: str) -> Markup:
    """Advice is worded for a terminal too, where backticks set a command apart."""
    return Markup(re.sub(r"`(unbraid [a-z -]+)`", r"<code>\1</code>", str(escape(text))))


def _png(pixels: Pixels) -> str:
    return _embedded("image/png", as_png(pixels))


def _svg(figure: Figure) -> str:
    # Text stays text, so the browser's fonts supply the scripts that Matplotlib's lack.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "unbraid"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(buffer := io.BytesIO(), format="svg", metadata={"Date": None})
    return _embedded("image/svg+xml", buffer.getvalue())


def _embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _shade(strength: float) -> str:
    """Light enough at full strength for dark text."""
    return colors.to_hex(colormaps["Blues"](0.55 * strength))


def _percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.1%}"
