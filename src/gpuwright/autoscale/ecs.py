"""An Alibaba Cloud ECS instance, through the official SDK. It is stopped without charge, never deleted."""

import json
import os
import time
from typing import Any
from urllib.parse import urlsplit

from gpuwright.autoscale.processes import scrubbed
from gpuwright.errors import GpuwrightError, InputError
from gpuwright.settings import Settings

KEY_ID, KEY_SECRET = "ALIBABA_CLOUD_ACCESS_KEY_ID", "ALIBABA_CLOUD_ACCESS_KEY_SECRET"
TOKEN = "ALIBABA_CLOUD_SECURITY_TOKEN"
_PAUSE_SECONDS = 3
_LOOKS = 200
_TRIES = 4


class Instance:
    """The SDK always gets its endpoint and credentials from here, so it never searches for its own."""

    def __init__(self, settings: Settings) -> None:
        key_id, secret, token = (os.environ.get(name, "").strip() for name in (KEY_ID, KEY_SECRET, TOKEN))
        if not (key_id and secret):
            raise InputError(f"The provider alibaba_ecs needs {KEY_ID} and {KEY_SECRET} in the environment.")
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
        config = Config(
            access_key_id=key_id,
            access_key_secret=secret,
            security_token=token or None,
            region_id=self._region,
            endpoint=url.netloc,
            protocol=url.scheme,
        )
        self._client = client.Client(config)

    def start(self) -> None:
        if self._settled().status != "Running":
            self._call("start_instance", self._models.StartInstanceRequest(instance_id=self._id))

    def stop(self) -> str | None:
        found = self._settled()
        if found.status != "Stopped":
            request = self._models.StopInstanceRequest(instance_id=self._id, stopped_mode="StopCharging")
            self._call("stop_instance", request)
            found = self._settled("Stopped")
        # The API stops a subscription instance, or one with local disks, and says nothing of the charge.
        if found.stopped_mode != "StopCharging":
            return f"ECS still charges for {self._id}: its stopped mode is {found.stopped_mode}"
        return None

    def _settled(self, *wanted: str) -> Any:
        """The instance once it is in no transition, during which the API refuses both calls."""
        request = self._models.DescribeInstancesRequest(
            region_id=self._region, instance_ids=json.dumps([self._id])
        )
        for _ in range(_LOOKS):
            listed = self._call("describe_instances", request).body.instances.instance
            if [one.instance_id for one in listed] != [self._id]:
                raise GpuwrightError(f"ECS has no instance {self._id} in {self._region}")
            (found,) = listed
            if found.status in (wanted or ("Running", "Stopped")):
                return found
            time.sleep(_PAUSE_SECONDS)
        raise GpuwrightError(f"the instance {self._id} is still {found.status}")

    def _call(self, operation: str, request: Any, tries: int = _TRIES) -> Any:
        try:
            return getattr(self._client, operation)(request)
        except Exception as error:  # The SDK's errors have no common base.
            code, status = str(getattr(error, "code", None) or ""), getattr(error, "status_code", None) or 0
            # After no answer, only a read is safe to repeat.
            passing = code.startswith("Throttling") or (
                operation == "describe_instances" and not 400 <= status < 500
            )
            if not passing or tries == 1:
                said = str(getattr(error, "message", None) or error)
                raise GpuwrightError(
                    scrubbed(f"ECS {operation} of {self._id}: {code} {said}")[:400]
                ) from None
        time.sleep(_PAUSE_SECONDS)
        return self._call(operation, request, tries - 1)
