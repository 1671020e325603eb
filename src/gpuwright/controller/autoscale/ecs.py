"""An Alibaba Cloud ECS instance, through the official SDK. It is stopped without charge, never deleted."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gpuwright.controller.clients.processes import scrubbed
from gpuwright.controller.config.settings import Settings
from gpuwright.controller.formats import textfile
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.redact import redact

KEY_ID, KEY_SECRET = "ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET"
TOKEN = "ALIBABA_CLOUD_SECURITY_TOKEN"
_MAX_BYTES = 1 << 20
_RENEW = (
    "An STS token expires after an hour by default. "
    "Set gpuwright_pool_ecs_credentials to use one that is renewed."
)
_PAUSE_SECONDS = 3
_POLLS = 200
_TRIES = 4


class Keys(NamedTuple):
    key_id: str
    secret: str
    token: str


def _key_source(path: str | None) -> Callable[[], Keys]:
    """Return a function that gives the current credentials. Without ``path``, they never change."""
    if path:
        return _Profile(Path(path).expanduser()).keys
    keys = Keys(*(os.environ.get(name, "").strip() for name in (KEY_ID, KEY_SECRET, TOKEN)))
    if not (keys.key_id and keys.secret):
        raise InputError(
            f"The provider alibaba_ecs needs {KEY_ID} and {KEY_SECRET} in the environment, "
            "or gpuwright_pool_ecs_credentials."
        )
    return lambda: keys


class _Profile:
    """The current profile in a credentials file, which is read again when it changes.

    The SDK renews a role's token itself, but reads the file only once.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._text = path, textfile.read(path, _MAX_BYTES)
        self._provider: Any = None

    def keys(self) -> Keys:
        from alibabacloud_credentials.provider import cli_profile  # type: ignore[import-untyped]

        text = textfile.read(self._path, _MAX_BYTES)
        if self._provider is None or text != self._text:
            self._provider = cli_profile.CLIProfileCredentialsProvider(profile_file=str(self._path))
            self._text = text
        try:
            found = self._provider.get_credentials()
        except Exception as error:  # The SDK's errors have no common base.
            cause = redact(str(getattr(error, "message", None) or error))[:300]
            raise GpuwrightError(f"{self._path} gives no credentials for ECS: {cause}") from None
        return Keys(
            found.get_access_key_id(), found.get_access_key_secret(), found.get_security_token() or ""
        )


class Instance:
    """One ECS instance.

    The SDK is always given its endpoint and credentials, so it never searches for any.
    """

    def __init__(self, settings: Settings) -> None:
        self._keys = _key_source(settings.pool_ecs_credentials)
        try:
            from alibabacloud_ecs20140526 import client, models
            from alibabacloud_tea_openapi.utils_models import Config
        except ImportError:
            raise InputError(
                "The provider alibaba_ecs needs its SDK: pip install 'gpuwright[alibaba]'."
            ) from None
        if os.environ.get("DEBUG", "").lower() == "sdk":
            raise InputError(
                "With DEBUG=sdk, Alibaba's SDK would log the credentials that it sends. Unset it."
            )
        self._id, self._region, self._models = settings.pool_machine_id, settings.pool_ecs_region, models
        url = urlsplit(settings.pool_ecs_endpoint or f"https://ecs.{self._region}.aliyuncs.com")
        self._client: Callable[[Keys], Any] = lambda keys: client.Client(
            Config(
                access_key_id=keys.key_id,
                access_key_secret=keys.secret,
                security_token=keys.token or None,
                region_id=self._region,
                endpoint=url.netloc,
                protocol=url.scheme,
            )
        )

    def start(self) -> None:
        if self._wait_for_status().status != "Running":
            self._call("start_instance", self._models.StartInstanceRequest(instance_id=self._id))

    def stop(self) -> str | None:
        found = self._wait_for_status()
        if found.status != "Stopped":
            request = self._models.StopInstanceRequest(instance_id=self._id, stopped_mode="StopCharging")
            self._call("stop_instance", request)
            found = self._wait_for_status("Stopped")
        # A subscription instance, or one with local disks, is still charged for. The API does not warn.
        if found.stopped_mode != "StopCharging":
            return f"ECS still charges for {self._id}: its stopped mode is {found.stopped_mode}"
        return None

    def _wait_for_status(self, *wanted: str) -> Any:
        """Wait until the instance has a ``wanted`` status (default: Running or Stopped), and return it.

        The API refuses to start or stop an instance that is between the two.
        """
        request = self._models.DescribeInstancesRequest(
            region_id=self._region, instance_ids=json.dumps([self._id])
        )
        for _ in range(_POLLS):
            listed = self._call("describe_instances", request).body.instances.instance
            if [one.instance_id for one in listed] != [self._id]:
                raise GpuwrightError(f"ECS has no instance {self._id} in {self._region}")
            (found,) = listed
            if found.status in (wanted or ("Running", "Stopped")):
                return found
            time.sleep(_PAUSE_SECONDS)
        raise GpuwrightError(f"the instance {self._id} is still {found.status}")

    def _call(self, operation: str, request: Any, tries: int = _TRIES) -> Any:
        keys = self._keys()
        try:
            return getattr(self._client(keys), operation)(request)
        except Exception as error:  # The SDK's errors have no common base.
            code, status = str(getattr(error, "code", None) or ""), getattr(error, "status_code", None) or 0
            # If the API did not answer, only a read is safe to repeat.
            transient = code.startswith("Throttling") or (
                operation == "describe_instances" and not 400 <= status < 500
            )
            if not transient or tries == 1:
                said = str(getattr(error, "message", None) or error)
                message = scrubbed(f"ECS {operation} of {self._id}: {code} {said}", *keys)[:400]
                raise GpuwrightError(message + f" {_RENEW}" * ("SecurityToken" in code)) from None
        time.sleep(_PAUSE_SECONDS)
        return self._call(operation, request, tries - 1)
