"""Nodes and Pods as the API server returns them, and a way to wait for a service."""

import asyncio
import inspect
import socket

from gpuwright.shared import names
from gpuwright.shared.gpu.cards import CARDS_ANNOTATION, SharedCard, to_annotation


def node(name, *sizes, unhealthy=(), mixed=False, links=None):
    """Return a node whose cards are named GPU-<node>-<index>."""
    cards = [
        SharedCard(
            i,
            f"GPU-{name}-{i}",
            "Tesla T4",
            n,
            i not in unhealthy,
            whole=mixed,
            links=links[i] if links else "",
        )
        for i, n in enumerate(sizes)
    ]
    return {
        "metadata": {"name": name, "annotations": {CARDS_ANNOTATION: to_annotation(cards)} if cards else {}},
        "status": {"addresses": [{"type": "InternalIP", "address": "192.0.2.10"}]},
    }


def pod(name, *sizes, init=(), on="", card="", phase="Pending", annotations=None):
    """Return a pod with one container for each size. In ``init``, a negative size is a sidecar."""
    annotations = dict(annotations or {})
    if card:
        annotations |= {names.CARD_UUID: card, names.BOOKED_CARD: card}
    return {
        "metadata": {"namespace": "default", "name": name, "uid": f"uid-{name}", "annotations": annotations},
        "spec": {
            "containers": [_container(size) for size in sizes],
            "initContainers": [
                {**_container(-size), "restartPolicy": "Always"} if size < 0 else _container(size)
                for size in init
            ],
            **({"nodeName": on} if on else {}),
        },
        "status": {"phase": phase},
    }


def whole(name, *counts, **more):
    """Return a pod like :func:`pod`, whose containers ask for whole cards."""
    item = pod(name, *counts, **more)
    for container in (*item["spec"]["containers"], *item["spec"]["initContainers"]):
        if limits := container["resources"].get("limits"):
            limits[names.WHOLE_GPU] = limits.pop(names.GPU_MEM)
    return item


def divided(item, count):
    """Return the pod, with the label that divides its share over several cards."""
    item["metadata"]["labels"] = {names.GPU_COUNT: str(count)}
    return item


def other_node(name, gpus, mode="exclusive"):
    """Return a node that NVIDIA's device plugin serves."""
    item = offering(node(name), **{names.WHOLE_GPU: str(gpus)})
    item["metadata"]["labels"] = {names.MODE_LABEL: mode}
    return item


def ranked(item, priority):
    item["spec"]["priority"] = priority
    return item


def requesting(item, **requests):
    """Return the pod, with CPU or memory requests on its first container."""
    item["spec"]["containers"][0]["resources"]["requests"] = requests
    return item


def offering(item, **allocatable):
    item["status"]["allocatable"] = allocatable
    return item


def _container(size):
    return {"resources": {} if size is None else {"limits": {names.GPU_MEM: str(size)}}}


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


async def eventually(condition):
    async with asyncio.timeout(30):
        while True:
            result = condition()
            if await result if inspect.isawaitable(result) else result:
                return
            await asyncio.sleep(0.005)
