"""Each job's log, kept on the queue's volume so that it outlasts the job's pods."""

import json
import shutil
from collections.abc import Collection
from pathlib import Path

# A log is a row of files, each named for the offset at which it starts. Only the last few are kept.
FILE_BYTES = 8 << 20
FILES_KEPT = 4
READ_BYTES = 1 << 20
_DROPPED = b"gpuwright: earlier output was dropped, because the log grew too large.\n"


class Log:
    """``marks`` has, for each pod, the time stamp of its last stored line, or "done"."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._state = folder, folder / "state.json"
        state = json.loads(self._state.read_text() or "{}") if self._state.exists() else {}
        self.size: int = state.get("size", 0)
        self.marks: dict[str, str] = state.get("marks", {})

    def _starts(self) -> list[int]:
        return sorted(int(path.stem) for path in self._folder.glob("*.log") if int(path.stem) <= self.size)

    def append(self, data: bytes, marks: dict[str, str] | None = None) -> None:
        """Store output. Bytes that a crash left beyond ``size`` are overwritten, so none comes twice."""
        self._folder.mkdir(parents=True, exist_ok=True)
        starts = self._starts()
        if not starts or self.size - starts[-1] >= FILE_BYTES:
            starts.append(self.size)
        with (self._folder / f"{starts[-1]}.log").open("ab") as file:
            file.truncate(self.size - starts[-1])
            file.write(data)
        size, marks = self.size + len(data), self.marks | (marks or {})
        draft = self._state.with_suffix(".new")
        draft.write_text(json.dumps({"size": size, "marks": marks}))
        draft.replace(self._state)
        self.size, self.marks = size, marks
        for start in starts[:-FILES_KEPT]:
            (self._folder / f"{start}.log").unlink()

    def read(self, offset: int) -> tuple[bytes, int]:
        """Return some output from ``offset`` on, and the offset after it."""
        starts = self._starts()
        if not starts or offset >= self.size:
            return b"", offset
        if offset < starts[0]:
            return _DROPPED, starts[0]
        start = max(one for one in starts if one <= offset)
        with (self._folder / f"{start}.log").open("rb") as file:
            file.seek(offset - start)
            data = file.read(min(READ_BYTES, self.size - offset))
        # A power cut can leave a file shorter than its record.
        return data, offset + len(data) if data else min((n for n in starts if n > start), default=self.size)


class Logs:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._open: dict[str, Log] = {}

    def of(self, job_uid: str) -> Log:
        if job_uid not in self._open:
            self._open[job_uid] = Log(self._folder / job_uid)
        return self._open[job_uid]

    def keep_only(self, job_uids: Collection[str]) -> None:
        for folder in self._folder.glob("*"):
            if folder.name not in job_uids:
                shutil.rmtree(folder)
        self._open = {uid: log for uid, log in self._open.items() if uid in job_uids}
