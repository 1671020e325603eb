"""How a run reaches the cluster, how long it waits, and what it may disrupt."""

from pydantic import BaseModel

from gpuwright.shared.setting import setting
from gpuwright.shared.values import NodeName, Number


class RunSettings(BaseModel):
    kubeconfig: str | None = setting(
        None,
        "A kubeconfig on the controller to reach the cluster with, instead of a control-plane host.",
        cluster=True,
    )
    kube_context: str | None = setting(
        None,
        "The context to use in gpuwright_kubeconfig. It is required: the current context is never used.",
        cluster=True,
    )
    node_name: NodeName | None = setting(
        None,
        "The name of the host's Node, if its identity and addresses do not identify one. A new Node gets it.",
        "cluster",
        "labels",
        "verify",
    )
    health_timeout: Number = setting(
        120,
        "Seconds to wait for a daemon to be healthy after a change, before the original is restored.",
        "runtime",
        "scheduler",
        ge=5,
        le=3600,
    )
    pod_timeout: Number = setting(
        900,
        "Seconds to wait for a pod or a container to start, including the image pull.",
        cluster=True,
        ge=10,
        le=86400,
    )
    batch_size: Number = setting(
        10, "How many hosts are changed at once. The first host is changed alone.", cluster=True, ge=1
    )
    failure_budget: Number = setting(
        0,
        "How many GPU workers may fail before the run stops. The run still ends as a failure.",
        cluster=True,
        ge=0,
    )
    drain_timeout: Number = setting(
        600, "Seconds to wait for a Node's pods to be evicted.", cluster=True, ge=5, le=86400
    )
    allow_disruption: bool = setting(
        False,
        "Allow changes that disrupt running workloads, and the drain before them. "
        "Workspaces and kernels are restarted only if this is true for every host.",
    )
