"""The two things that only root can do to a home."""

import os
import shutil
from pathlib import Path


def hand_over(home: Path, user: int, group: int) -> None:
    """Give a new home, or one that ran under another user, to this one. Its folder changes hands last."""
    former = home.stat().st_uid
    if former == user:
        return
    try:
        for folder, folders, files in os.walk(home):
            for path in (Path(folder, name) for name in (*folders, *files)):
                if path.lstat().st_uid == former:
                    os.lchown(path, user, group)
        home.chmod(0o700)
        os.chown(home, user, group)
    except PermissionError as error:  # NFS that squashes root. Such a volume is usually open to all.
        print(f"The home keeps its owner: {error}")


def wipe(home: Path) -> None:
    for path in home.iterdir():
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
