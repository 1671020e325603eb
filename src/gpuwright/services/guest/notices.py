"""Shows the notices for a workspace's owner on their terminals."""

import contextlib
from pathlib import Path


class Notices:
    """``folder`` has a file for each notice. ``mark`` is a file in the home with the last that was shown."""

    def __init__(self, folder: Path, mark: Path) -> None:
        self._folder, self._mark, self._shown = folder, mark, ""
        with contextlib.suppress(OSError, ValueError):
            self._shown = mark.read_text()

    def take_new(self) -> bytes:
        """Return the notices that no terminal has shown yet."""
        texts = []
        # Without the folder there are none. With a full disk, they are shown again after a restart.
        with contextlib.suppress(OSError):
            for path in sorted(self._folder.glob("[0-9]*")):
                if path.name > self._shown:
                    texts.append("".join(filter(str.isprintable, path.read_text())))
                    self._shown = path.name
            if texts:
                self._mark.write_text(self._shown)
        return "".join(f"\r\ngpuwright: {text}\r\n" for text in texts).encode()
