"""The file format, its migrations, locks, and writes that never leave half a file."""

from unbraid.storage.archive import FORMAT_VERSION, Archive, read_archive, revision, write_archive
from unbraid.storage.atomic import atomic_write, check_writable
from unbraid.storage.locks import locked

__all__ = [
    "FORMAT_VERSION",
    "Archive",
    "atomic_write",
    "check_writable",
    "locked",
    "read_archive",
    "revision",
    "write_archive",
]
