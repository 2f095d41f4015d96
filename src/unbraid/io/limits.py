"""How large an input may be. A small file can claim a size that would exhaust any memory."""

from unbraid.errors import InputError

MAX_ARRAY_BYTES = 16 * 2**30  # once unpacked into memory
MAX_HEADER_BYTES = 10_000  # of a NumPy array
MAX_TABLE_BYTES = 512 * 2**20  # once unpacked
MAX_ROWS = 10_000_000
MAX_CELLS = 60_000_000  # rows, times the widest row


def check_limit(what: str, size: int, limit: int, unit: str) -> None:
    if size > limit:
        raise InputError(f"{what} would take {size:,} {unit}, and the limit is {limit:,}.")
