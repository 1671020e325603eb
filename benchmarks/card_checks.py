"""Check the limit library on this machine's first card, and write the results as JSON.

It needs an idle card, but no network, Kubernetes or compiler, and no package beyond the standard library.
The checks that need PyTorch, TensorFlow, or driver 615 and root are skipped without those. In a clone:

    PYTHONPATH=src python3 benchmarks/card_checks.py results.json
"""

import argparse
import ctypes
import importlib.util
import json
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from limited.rig import Rig, real_cards

from gpuwright.shared.gpu.limits import CONTEXT_MIB

SHARE_MIB = 4096
ROOT = Path(__file__).resolve().parents[1]
# No check starts after this time, so that the results are written within ten minutes.
BUDGET_SECONDS = 420


class Skipped(Exception):
    pass


class Failed(Exception):
    pass


def expect(holds: bool, seen: Any) -> Any:
    if not holds:
        raise Failed(seen)
    return seen


def framework(name: str, env: Mapping[str, str]) -> Any:
    module = name.partition("_")[0]
    if not importlib.util.find_spec(module):
        raise Skipped(f"it needs {module}")
    command = [sys.executable, str(ROOT / "benchmarks/limited/frameworks.py"), name]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)
    expect(done.returncode == 0, done.stderr[-2000:])
    return json.loads(done.stdout.splitlines()[-1])


def lookups(rig: Rig) -> Any:
    """For each wrapped function that the driver has, cuGetProcAddress gives our wrapper."""
    table = (
        (ROOT / "limiter/driver.h").read_text().partition("#define WRAPPED_CUDA")[2].partition("#define")[0]
    )
    rows = [(*row, 1) for row in re.findall(r"\b(cu\w+), (\w*), (\d+),", table)]
    both = re.findall(r"BOTH_STREAMS\(X, (\w+), (\w*), \d+, (\d+),", table)
    rows += [(name, f"{version}_ptsz", since, 2) for name, version, since in both]
    program, found = rig.program(rig.container(SHARE_MIB)), {}
    for name, version, since, flag in rows:
        ask = f"cuda.cuGetProcAddress(b'{name}', byref(p := c_void_p()), {since}, c_uint64({flag}))"
        # The program as a whole has the preloaded library's functions, and not the driver's.
        ours = f"ctypes.cast(getattr(ctypes.CDLL(None), '{name}{version}', None), c_void_p).value"
        code, answer, wrapper = program(f"[{ask}, p.value, {ours}]")
        if not code:
            found[name + version] = answer == wrapper
    unwrapped = [name for name, is_wrapped in found.items() if not is_wrapped]
    return expect(len(found) > 40 and not unwrapped, {"found": len(found), "not wrapped": unwrapped})


def _fills_its_share(result: dict[str, Any]) -> Any:
    first, second = result["got"]
    expect(min(first, second) >= SHARE_MIB / 2 and max(first, second) <= SHARE_MIB, result)
    if result["real_use"] is None:
        raise Skipped(f"the driver does not name our PIDs, so the real use is not known: {result}")
    return expect(result["real_use"] <= SHARE_MIB + 256, result)


def torch_memory(rig: Rig) -> Any:
    """With each of its allocators, PyTorch is refused, recovers, and really stays near the share."""
    env = rig.container(SHARE_MIB)
    allocators = {"default": "", "expandable": "expandable_segments:True", "async": "backend:cudaMallocAsync"}
    return {
        name: _fills_its_share(framework("torch_fill", env | {"PYTORCH_CUDA_ALLOC_CONF": setting}))
        for name, setting in allocators.items()
    }


def tensorflow_memory(rig: Rig) -> Any:
    return _fills_its_share(framework("tensorflow_fill", rig.container(SHARE_MIB)))


def same_results(rig: Rig) -> Any:
    """Convolution, graph capture and forked data loaders give the results that they give without a limit."""
    plain, limited = (framework("torch_results", env) for env in (rig.env, rig.container(SHARE_MIB)))
    return expect(plain == limited, {"without": plain, "with": limited})


def two_processes(rig: Rig) -> Any:
    """Two processes share one limit, and killing one frees its part."""
    env = rig.container(SHARE_MIB)
    first, second = rig.program(env), rig.program(env)
    seen = [first("start() or alloc(2048)"), second("start() or fill()")]
    first.kill()
    seen.append(second("fill()"))
    return expect(seen == [0, SHARE_MIB - 2048 - 2 * CONTEXT_MIB, 2048 + CONTEXT_MIB], seen)


def smi_shows_share(rig: Rig) -> Any:
    query = ["nvidia-smi", "-i", next(iter(rig.cards)), "--query-gpu=memory.total", "--format=csv,noheader"]
    shown = subprocess.check_output(query, env=rig.container(SHARE_MIB), text=True).strip()
    return expect(shown == f"{SHARE_MIB} MiB", shown)


def runtime_context(rig: Rig) -> Any:
    """The context that libcudart starts is charged."""
    seen = framework("torch_context", rig.container(SHARE_MIB))
    return expect(seen["total"] == SHARE_MIB and seen["free"] <= SHARE_MIB - CONTEXT_MIB, seen)


def ratios(rig: Rig) -> Any:
    """Ratios of 30 and 70 split the throughput within five points, also with graphs."""
    pods, seen = [rig.container(SHARE_MIB, percent=percent) for percent in (30, 70)], {}
    for kind in ("kernels", "graphs"):
        free, steps = (rig.race(envs, 4, kind == "graphs") for envs in ([None, None], pods))
        seen[kind] = {
            "part": round(100 * steps[0] / sum(steps), 1),
            "kept": round(100 * sum(steps) / sum(free), 1),
        }
    return expect(all(abs(one["part"] - 30) <= 5 for one in seen.values()), seen)


def lease(rig: Rig) -> Any:
    """A program that waits for a lease starts when its neighbour exits."""
    share = next(iter(rig.cards.values())) * 2 // 3
    first, second = (rig.program(rig.container(share, lease_seconds=30)) for _ in range(2))
    expect(first(f"start() or alloc({share - 1024})") == 0, first.errors())
    second.send(f"start() or alloc({share - 1024})")
    time.sleep(2)
    expect("waiting" in second.errors(), "the second program did not wait")
    first.kill()
    return expect(second.read() == 0, second.errors())


def drivers_limit(rig: Rig) -> Any:
    """The driver's own limit holds, without our library."""
    nvml, device, cgroup = (
        ctypes.CDLL("libnvidia-ml.so.1"),
        ctypes.c_void_p(),
        Path("/sys/fs/cgroup/gpuwright-check"),
    )
    if not hasattr(nvml, "nvmlDeviceSetMemoryLimits_v1"):
        raise Skipped("it needs driver 615")
    if not os.access(cgroup.with_name("cgroup.subtree_control"), os.W_OK):
        raise Skipped("it needs root and cgroup v2")
    path, uuid = ctypes.create_string_buffer(bytes(cgroup)), next(iter(rig.cards))
    limits = (ctypes.c_uint64 * 3)(ctypes.addressof(path), SHARE_MIB << 20, SHARE_MIB << 20)
    program = rig.program(rig.env | {"CUDA_VISIBLE_DEVICES": uuid})
    cgroup.mkdir()
    try:
        (cgroup / "cgroup.procs").write_text(str(program.process.pid))
        code = nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(device))
        code = code or nvml.nvmlDeviceSetMemoryLimits_v1(device, limits)
        expect(code == 0, f"NVML error {code}")
        got = program("start() or fill()")
        return expect(SHARE_MIB / 2 <= got <= SHARE_MIB, got)
    finally:
        program.kill()
        cgroup.rmdir()


def training_step(rig: Rig) -> Any:
    """A training step is under 1% slower with a memory limit."""
    limited = rig.container(SHARE_MIB)
    pairs = [[framework("torch_step", env) for env in (rig.env, limited)] for _ in range(3)]
    ratio = statistics.median(after / before for before, after in pairs)
    return expect(ratio < 1.01, {"milliseconds": pairs, "ratio": round(ratio, 4)})


CHECKS: tuple[Callable[[Rig], Any], ...] = (
    lookups,
    two_processes,
    smi_shows_share,
    runtime_context,
    torch_memory,
    tensorflow_memory,
    same_results,
    ratios,
    lease,
    drivers_limit,
    training_step,
)


def run(check: Callable[[Rig], Any], rig: Rig) -> dict[str, Any]:
    try:
        with rig:
            return {"status": "passed", "seen": check(rig)}
    except Skipped as reason:
        return {"status": "skipped", "seen": str(reason)}
    except Failed as failure:
        return {"status": "failed", "seen": failure.args[0]}
    except (OSError, RuntimeError, subprocess.SubprocessError) as error:
        return {"status": "failed", "seen": str(error)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("output", type=Path, help="the JSON file to write")
    flags, began = parser.parse_args(), time.monotonic()
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    results: dict[str, Any] = {
        "card": subprocess.check_output(query, text=True).splitlines()[0],
        "checks": {},
    }
    for check in CHECKS:
        is_late = time.monotonic() - began > BUDGET_SECONDS
        outcome = {"status": "skipped", "seen": "no time was left"} if is_late else run(check, real_cards())
        print(f"{check.__name__} {outcome['status']}: {outcome['seen']}", flush=True)
        results["checks"][check.__name__] = outcome
        flags.output.write_text(json.dumps(results, indent=1) + "\n")
    sys.exit(any(outcome["status"] == "failed" for outcome in results["checks"].values()))


if __name__ == "__main__":
    main()
