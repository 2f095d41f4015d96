"""The file format, its migrations, and writes that never leave half a file."""

from unbraid.storage.archive import FORMAT_VERSION, Archive, read_archive, write_archive
from unbraid.storage.atomic import atomic_write, check_writable

__all__ = [
    "FORMAT_VERSION",
    "Archive",
    "atomic_write",
    "check_writable",
    "read_archive",
    "write_archive",
]
