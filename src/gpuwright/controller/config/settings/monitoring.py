"""Settings for the node agent, which compares each pod's GPU memory use with its share."""

from pydantic import BaseModel

from gpuwright.shared.setting import setting
from gpuwright.shared.values import Number


class MonitoringSettings(BaseModel):
    node_agent: bool = setting(
        True,
        "Run the node agent on sharing nodes, for metrics and for Events about pods over their share.",
        "device_plugin",
        cluster=True,
    )
    overuse_tolerance_mib: Number = setting(
        1024,
        "The MiB per container that a pod may use above its share, to allow for the CUDA context.",
        "device_plugin",
        cluster=True,
        ge=0,
        le=2**20,
    )
    evict_overuse: bool = setting(
        False, "Make the node agent evict a pod that stays over its share.", "device_plugin", cluster=True
    )
    overuse_grace_seconds: Number = setting(
        300,
        "How long a pod may stay over its share before it is evicted.",
        "device_plugin",
        cluster=True,
        ge=10,
        le=7 * 86400,
    )
