"""A service's SQLite file, whose format is its ``user_version``. No WAL mode: that fails on NFS."""

import sqlite3
from contextlib import closing
from pathlib import Path

from gpuwright.shared.errors import GpuwrightError, InputError


def prepare(path: Path, schema: str, version: int) -> None:
    """Give a new file its tables. Raise an error for a file that is damaged, or of a newer format."""
    try:
        with closing(sqlite3.connect(path, timeout=30)) as db:
            found = db.execute("PRAGMA user_version").fetchone()[0]
            if not found:
                db.executescript(f"BEGIN; {schema} PRAGMA user_version = {version}; COMMIT;")
    except sqlite3.DatabaseError as error:
        raise GpuwrightError(f"{path} cannot be opened: {error}.") from None
    if found > version:
        raise InputError(f"{path} was written by a newer gpuwright. Upgrade gpuwright.")
