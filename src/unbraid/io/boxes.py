"""Which columns of a table are a box, by their names."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_AFFIX = re.compile(r"^(bbox|box|bndbox|bb)|(px|pixels)$")
_ROLES = {
    "left": "xmin x1 x0 minx left xtl xleft x",
    "top": "ymin y1 y0 miny top ytl ytop y",
    "right": "xmax x2 maxx right xbr xright",
    "bottom": "ymax y2 maxy bottom ybr ybottom",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "w": "w width",
    "h": "h height",
}
_LAYOUTS = {
    "xyxy": ("left", "top", "right", "bottom"),
    "cxcywh": ("cx", "cy", "w", "h"),
    "xywh": ("left", "top", "w", "h"),
}
_WHOLE = ("bbox", "box", "boundingbox")  # in one cell, as COCO has it
_SIZES = [(f"{start}width", f"{start}height") for start in ("image", "img", "")]


class BoxColumns(NamedTuple):
    columns: list[str]  # four in the layout's order, or one that holds four numbers
    layout: str


def box_columns(headings: Iterable[str]) -> BoxColumns | None:
    keys = {name: _key(name) for name in headings}
    # A bbox_width is the box's, where a plain width may be the picture's.
    bare = {_AFFIX.sub("", keys[name]): name for name in sorted(keys, key=len)}
    if {"x0", "y0", "x1", "y1"} <= bare.keys() and "x2" not in bare:
        return BoxColumns([bare[key] for key in ("x0", "y0", "x1", "y1")], "xyxy")
    found = {
        role: bare[x] for role, names in _ROLES.items() for x in names.split()[::-1] if x in bare
    }
    for layout, roles in _LAYOUTS.items():
        if found.keys() >= {*roles} and "x3" not in bare:  # More points are landmarks.
            return BoxColumns([found[role] for role in roles], layout)
    return next((BoxColumns([name], "xywh") for name, key in keys.items() if key in _WHOLE), None)


def size_columns(headings: Iterable[str]) -> list[str]:
    """Those that give the width and height of the whole picture, if any do."""
    names = {_key(name): name for name in headings}
    return next(([names[w], names[h]] for w, h in _SIZES if {w, h} <= names.keys()), [])


def _key(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())
