"""What the autoscaler stores about a machine, and how a finished job changes that."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

# `abandoning` is parking after a failed start. A `stranded` machine could not be stopped, so it may be on.
Phase = Literal["", "starting", "parking", "abandoning", "stranded"]
JOBS: tuple[Phase, ...] = ("starting", "parking", "abandoning")

FIRST_BACKOFF_SECONDS = 300
LONGEST_BACKOFF_SECONDS = 3600


class Record(BaseModel):
    """The stored state of one machine. Times are Unix seconds."""

    model_config = ConfigDict(frozen=True)

    phase: Phase = ""
    idle_since: float | None = None
    failures: int = 0
    error: str = ""
    # After a failure, the earliest time for the next start, and for the next stop.
    start_after: float = 0
    stop_after: float = 0

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def succeeded(self) -> "Record":
        return self.but(phase="") if self.phase == "abandoning" else Record()

    def failed(self, error: str, now: float) -> "Record":
        """Return the record after a failed job, with a longer back-off each time.

        A machine that did not start is stopped next, so that it is not paid for.
        """
        wait = min(FIRST_BACKOFF_SECONDS * 2 ** min(self.failures, 16), LONGEST_BACKOFF_SECONDS)
        counted = self.but(failures=self.failures + 1, idle_since=None)
        if self.phase == "starting":
            return counted.but(phase="abandoning", start_after=now + wait, error=error[-500:])
        # Keep the error of a failed start. It matters more than that of the stop that followed.
        cause = self.error if self.start_after > now else error[-500:]
        return counted.but(phase="stranded", stop_after=now + wait, error=cause)
