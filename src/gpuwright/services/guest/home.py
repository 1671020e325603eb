"""Giving a home to its user, checking that the user can write there, and emptying it."""

import os
import shutil
import stat
import sys
from pathlib import Path

_PRIVATE, _OPEN = 0o700, 0o777


def hand_over(home: Path, user: int, group: int) -> None:
    """Make this user the owner of a new home, or of one that another user had. It needs root."""
    former = home.stat().st_uid
    if former == user:
        return
    try:
        os.chown(home, -1, group)  # Shows whether the volume allows this, before a long walk.
        for folder, folders, files in os.walk(home):
            for path in (Path(folder, name) for name in (*folders, *files)):
                if path.lstat().st_uid == former:
                    os.lchown(path, user, group)
        os.chown(home, user, group)  # Last, so that an interrupted walk is done again.
        home.chmod(_PRIVATE)
    except OSError as error:  # As on NFS that squashes root. Such a volume is usually open to all.
        print(f"The home keeps its owner: {error}")
        _unlock(home)


def _unlock(home: Path) -> None:
    """Reopen an empty home that is private to another user. Release 0.1.0 left such homes on NFS."""
    try:
        if stat.S_IMODE(home.stat().st_mode) == _PRIVATE and not any(home.iterdir()):
            home.chmod(_OPEN)
    except OSError as error:
        print(f"The home keeps its mode: {error}")


def require_writable(home: Path) -> None:
    """Exit with the cause unless this user can write in the home, or owns it and so can change that.

    Nothing is written, because the user must be able to log in and clear a full disk.
    """
    about = home.stat()
    if about.st_uid != os.getuid() and not os.access(home, os.W_OK | os.X_OK):
        sys.exit(
            f"User {os.getuid()} cannot write in the home, which has the owner {about.st_uid}:{about.st_gid} "
            f"and the mode {stat.S_IMODE(about.st_mode):04o}. On the storage, give it to user {os.getuid()}."
        )


def wipe(home: Path) -> None:
    """Delete everything in the home, without following links."""
    for folder, folders, _ in os.walk(home):  # Without root, a read-only folder cannot be emptied.
        for path in (Path(folder, name) for name in folders):
            if not path.is_symlink():
                path.chmod(_PRIVATE)
    for path in home.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
