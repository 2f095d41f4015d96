"""A spreadsheet would run a cell that starts like a formula, so ours get a quote before them."""

_STARTS = ("=", "+", "-", "@", "\t", "\r")


def guarded(cell: object) -> object:
    if not (isinstance(cell, str) and cell.lstrip("'").startswith(_STARTS)):
        return cell
    return cell if cell[0] == "-" and cell[1:].replace(".", "", 1).isdecimal() else f"'{cell}"


def unguarded(cell: str) -> str:
    return cell[1:] if cell[:1] == "'" and cell.lstrip("'").startswith(_STARTS) else cell
