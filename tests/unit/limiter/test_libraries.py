"""NVIDIA's own Python libraries, and numba, see the limit and obey it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from gpuwright.lab.nvidia import cards, cuda
from gpuwright.shared.gpu.limits import CONTEXT_MIB

SHARE = 4096
REFUSED = ["refused", 0]


def output_of(env, *arguments):
    done = subprocess.run([sys.executable, *arguments], env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("per_thread", ["0", "1"])
def test_core_74_93_96_187_cuda_bindings_is_held_in_every_way_to_allocate(rig, per_thread):
    env = rig.container(SHARE) | {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": per_thread}
    simple = "plain plain_freed_on_a_stream managed pitched array array_3d plain_after_a_pool reset"
    assert output_of(env, Path(__file__).with_name("by_bindings.py")) == {
        "total": SHARE,
        **{way: [1024, 0, *REFUSED] for way in f"{simple} graph_node any_graph_node captured".split()},
        "sparse_array": [0, 0],
        "mipmap": [1280, 0, *REFUSED],
        "virtual": [1024, 512, 0, *REFUSED],
        "virtual_on_the_host": [0, 0, 0],
        "default_pool": [1024, 1024, 1024, 0, *REFUSED],
        "own_pool": [1024, 512, 0, *REFUSED],
        "pool_on_the_host": [0, 0, 0],
        "second_context": [1024 + CONTEXT_MIB, 0, *REFUSED],
    }


def test_a_pool_that_cannot_reuse_its_memory_does_not_grow_past_the_share(rig):
    Path(rig.env["NVIDIA_SIMULATED_ROOT"], cards.STATE, "fault").write_text(cuda.CudaFault.FRAGMENTED)
    program = rig.program(rig.container(SHARE))
    allocate = "cuda.cuMemAllocAsync(byref(p := c_uint64()), c_size_t(2**31), None)"
    assert program(f"[start(), {allocate}, cuda.cuMemFreeAsync(p, None), {allocate}]") == [0, 0, 0, 2]
    assert program(f"[info()[0], {allocate}]") == [SHARE - CONTEXT_MIB, 0]


def test_nvidia_ml_py_shows_the_share_and_the_containers_use(rig):
    env = rig.container(SHARE)
    assert rig.program(env)("start() or alloc(1000)") == rig.program()("start() or alloc(2000)") == 0
    script = """if True:
        import json, pynvml as n
        n.nvmlInit()
        asked = [(0, None), (0, n.nvmlMemory_v2), (1, None)]
        found = [n.nvmlDeviceGetMemoryInfo(n.nvmlDeviceGetHandleByIndex(i), version) for i, version in asked]
        print(json.dumps([[one.total >> 20, one.used >> 20, one.free >> 20] for one in found]))"""
    own = [SHARE, 1000 + CONTEXT_MIB, SHARE - 1000 - CONTEXT_MIB]
    assert output_of(env, "-c", script) == [own, own, [15360, 450, 14910]]


def test_numba_sees_the_share_and_gets_its_usual_error(shipped, driver):
    script = """if True:
        from numba import cuda
        free, total = cuda.current_context().get_memory_info()
        held = [cuda.device_array(2**30, "u1") for _ in range(3)]
        try:
            cuda.device_array(2**30, "u1")
        except cuda.cudadrv.driver.CudaAPIError as error:
            print([free >> 20, total >> 20, error.code])"""
    env = shipped.container(SHARE) | {"NUMBA_CUDA_DRIVER": str(driver / cuda.NAME)}
    assert output_of(env, "-c", script) == [SHARE - CONTEXT_MIB, SHARE, 2]
