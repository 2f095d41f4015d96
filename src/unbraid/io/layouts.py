"""What other programs mean by the names of their folders."""

import re
import warnings
from collections.abc import Sequence

from unbraid.errors import InputWarning, argument, listing

# Of operating systems, file servers and photo managers. Hidden folders are left out anyway.
_CLUTTER = re.compile(
    r"__MACOSX.*|@(eaDir|__thumb|Recycle|Recently-Snapshot|tmp|Transcode)|[#~](recycle|snapshot)"
    r"|\$RECYCLE\.BIN|RECYCLE[DR]|System Volume Information|lost\+found|Network Trash Folder"
    r"|.*\.lrdata|CaptureOne|__pycache__",
    re.IGNORECASE,
)
_COPIES = re.compile(r"_?thumbnails?|_thumbs?|recently deleted|recycle bin", re.IGNORECASE)
# These are also the names of classes.
_PERHAPS_COPIES = re.compile(r"thumbs?|_?(previews?|trash|deleted|cache)", re.IGNORECASE)
_SPLIT = re.compile(
    r"(.*[\W_])?(train(ing)?|test(ing)?|val(id(ation)?)?|dev|eval|query|gallery|probe)"
    r"([\W_]?(set|data|images|all|\d+))?|gt_bbox|images?|imgs?|JPEGImages|masks?",
    re.IGNORECASE,
)


def is_clutter(folder: str) -> bool:
    return bool(_CLUTTER.fullmatch(folder))


def copies_among(names: Sequence[str]) -> dict[str, str]:
    """The images in folders of thumbnails or deleted files, each with the reason."""
    folders = {name.rpartition("/")[0] for name in names}

    def holds_copies(folder: str) -> bool:
        parts = folder.split("/")
        return any(
            _COPIES.fullmatch(part)
            or (_PERHAPS_COPIES.fullmatch(part) and "/".join(parts[:depth]) in folders)
            for depth, part in enumerate(parts)
        )

    found = {*filter(holds_copies, folders)}
    if len(found) in (0, len(folders)):
        return {}
    why = "in a folder of thumbnails or deleted files"
    return {name: why for name in names if name.rpartition("/")[0] in found}


def labelling_depth(names: Sequence[str], factor: str) -> int:
    """The first level of sub-folders that are neither splits nor one folder around all others."""
    folders = [each.split("/") for each in dict.fromkeys(name.rpartition("/")[0] for name in names)]
    depth, splits = 0, []
    while level := [*dict.fromkeys(f[depth] for f in folders if f[depth:] and f[depth])]:
        if 1 < len(level) <= 2 * len([*filter(_SPLIT.fullmatch, level)]):
            splits += level
        elif len(level) > 1 or not any(f[depth + 1 :] for f in folders):
            break
        depth += 1
    way = argument("pattern", "{_}/" * depth + "{" + factor + "}" + ("/{_}" if level else "_{_}"))
    if splits:
        labels = f"The folders within them give {factor!r}" if level else "They give no labels"
        _warn(
            f"{listing(splits)} look like the parts of a data set, and are read as one. {labels}. "
            f"To keep a part out, give the other's folder. To choose the labels, give {way} or "
            "the like."
        )
    elif level and len(path := max((f for f in folders if f[depth:]), key=len)) > 1:
        place = 0 if depth else len(path) - 1
        other = "/".join(f"{{{factor}}}" if i == place else "{_}" for i in range(len(path) + 1))
        _warn(
            f"In paths such as {'/'.join(path)!r}, {path[depth]!r} is taken as the "
            f"{factor}. If it is another part, give {argument('pattern', other)} or the like."
        )
    if doubtful := [*filter(_PERHAPS_COPIES.fullmatch, level)]:
        _warn(
            f"{listing(doubtful)} is taken as a value of {factor!r}. If it holds copies, move it."
        )
    return depth


def _warn(message: str) -> None:
    warnings.warn(message, InputWarning, stacklevel=2)
