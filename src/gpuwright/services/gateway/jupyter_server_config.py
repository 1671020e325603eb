"""Makes a workspace's notebook server pass on the gateway's reason for a refusal.

Jupyter Server answers an API call with an error's format string, and leaves out the arguments. A refused
start or restart of a kernel then reads "Error from Gateway: [%s] %s".
"""

from typing import Any

from jupyter_server.base.handlers import APIHandler  # type: ignore[import-not-found]
from tornado.web import HTTPError

_write_error = APIHandler.write_error


def write_formatted_error(self: Any, status_code: int, **details: Any) -> None:
    kind, error, traceback = details.get("exc_info") or (None, None, None)
    if isinstance(error, HTTPError) and error.log_message and error.args:
        formatted = HTTPError(error.status_code, error.log_message % error.args, reason=error.reason)
        details["exc_info"] = (kind, formatted, traceback)
    _write_error(self, status_code, **details)


APIHandler.write_error = write_formatted_error
