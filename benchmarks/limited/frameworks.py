"""What the card checks run in PyTorch and TensorFlow: frameworks.py NAME. It prints the result as JSON."""

import importlib
import json
import os
import subprocess
import sys
import time
from typing import Any

BLOCK = 2**25  # 128 MiB of floats.


def real_use() -> int | None:
    """Return this process's MiB as the driver sees it, or None if the driver names other PIDs than ours."""
    query = ["nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"]
    listed = subprocess.check_output(query, text=True, env={**os.environ, "LD_PRELOAD": ""})
    rows = [line.split(", ") for line in listed.splitlines()]
    return next((int(used) for pid, used in rows if int(pid) == os.getpid()), None)


def fill_twice(make: Any, refusal: type[Exception], release: Any) -> dict[str, Any]:
    got = []
    for _ in range(2):
        held: list[Any] = []
        try:
            while len(held) < 64:
                held.append(make())
        except refusal:
            pass
        got.append(len(held) * 128)
        used = real_use()
        del held
        release()
    return {"got": got, "real_use": used}


def torch_fill() -> dict[str, Any]:
    torch = importlib.import_module("torch")
    return fill_twice(lambda: torch.ones(BLOCK, device="cuda"), RuntimeError, torch.cuda.empty_cache)


def tensorflow_fill() -> dict[str, Any]:
    tf = importlib.import_module("tensorflow")
    if not tf.config.list_physical_devices("GPU"):
        raise SystemExit("TensorFlow finds no GPU")
    return fill_twice(lambda: tf.ones(BLOCK), tf.errors.ResourceExhaustedError, lambda: None)


def torch_context() -> dict[str, int]:
    torch = importlib.import_module("torch")
    torch.cuda.init()
    free, total = torch.cuda.mem_get_info()
    return {"free": free >> 20, "total": total >> 20}


def _network(torch: Any) -> Any:
    torch.manual_seed(0)
    torch.backends.cudnn.deterministic = True
    layers = [torch.nn.Conv2d(64 if i else 3, 64, 3, padding=1) for i in range(6)]
    return torch.nn.Sequential(*layers).cuda()


def torch_results() -> list[float]:
    """Return sums from a convolution, from its captured graph, and from a forked data loader."""
    torch = importlib.import_module("torch")
    network, images = _network(torch), torch.randn(8, 3, 64, 64)
    given, graph = images.cuda(), torch.cuda.CUDAGraph()
    with torch.no_grad():
        direct = network(given).sum().item()
        with torch.cuda.graph(graph):
            captured = network(given).sum()
        graph.replay()
        loader = torch.utils.data.DataLoader(images, 2, num_workers=2, multiprocessing_context="fork")
        return [direct, captured.item(), sum(network(batch.cuda()).sum().item() for batch in loader)]


def torch_step() -> float:
    """Return the milliseconds of a training step."""
    torch = importlib.import_module("torch")
    network, images = _network(torch), torch.randn(16, 3, 64, 64, device="cuda")
    optimiser, began = torch.optim.SGD(network.parameters(), 1e-6), 0.0
    for step in range(550):
        if step == 50:
            torch.cuda.synchronize()
            began = time.perf_counter()
        optimiser.zero_grad()
        network(images).square().mean().backward()
        optimiser.step()
    torch.cuda.synchronize()
    return (time.perf_counter() - began) / 500 * 1e3


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]()))
