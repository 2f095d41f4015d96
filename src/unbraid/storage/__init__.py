"""The file formats, their migrations, and writes that never leave half a file."""

from unbraid.storage.archive import (
    FORMAT_VERSION,
    Archive,
    archive_bytes,
    archive_of,
    kind_of,
    read_archive,
    write_archive,
)
from unbraid.storage.atomic import atomic_write, check_writable
from unbraid.storage.database import Database, is_database

__all__ = [
    "FORMAT_VERSION",
    "Archive",
    "Database",
    "archive_bytes",
    "archive_of",
    "atomic_write",
    "check_writable",
    "is_database",
    "kind_of",
    "read_archive",
    "write_archive",
]
