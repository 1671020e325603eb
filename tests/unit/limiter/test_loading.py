"""The library among other libraries, and against NVIDIA's headers."""

import re
import struct
import subprocess
import sys
from pathlib import Path

import nvidia
import pytest

from gpuwright.lab.nvidia import cuda
from gpuwright.services.device_plugin.grants import OWN_LIBRARY
from tests.manual import ROOT

HEADERS = Path(next(iter(nvidia.__path__)), "cu13/include")
# Functions with such a name may allocate on a card, start work on it, or begin or end a capture.
SUSPECT = re.compile(r"Alloc|Launch|Create|Upload|(Begin|End)\w*[cC]apture|AddNode|Instantiate")
NOT_WRAPPED = {
    "they allocate on the host": "cuMemAllocHost cuMemAllocHost_v2 cuMemHostAlloc",
    "they run on the host": "cuLaunchHostFunc cuLaunchHostFunc_v2",
    "only programs from before CUDA 3.2 have them": "cuArray3DCreate cuArrayCreate cuCtxCreate cuMemAlloc "
    "cuMemAllocPitch",
    "they are deprecated, and take no turns": "cuLaunch cuLaunchGrid cuLaunchGridAsync "
    "cuLaunchCooperativeKernelMultiDevice",
    "only CUDA 10.0 has it": "cuStreamBeginCapture",
    "they are for graphics": "cuStreamBeginCaptureToCig cuStreamEndCaptureToCig",
    "they only read or describe": "cuGraphMemAllocNodeGetParams cuMemGetAllocationGranularity "
    "cuMemGetAllocationPropertiesFromHandle cuTensorMapSetAllocationClass",
    "their memory is that of other handles": "cuMulticastCreate cuLogicalEndpointCreate",
    "its memory is charged to the primary context": "cuGreenCtxCreate",
    "a graph's memory is charged when it is uploaded or launched": "cuGraphInstantiate cuGraphInstantiate_v2 "
    "cuGraphInstantiateWithFlags cuGraphInstantiateWithParams",
    "they make small objects": "cuEventCreate cuGraphConditionalHandleCreate cuGraphCreate "
    "cuGreenCtxStreamCreate cuLinkCreate cuLinkCreate_v2 cuStreamCreate cuStreamCreateWithPriority "
    "cuSurfObjectCreate cuTexObjectCreate cuTexRefCreate cuUserObjectCreate",
}


def symbols(library):
    """Return the defined symbols, and the undefined ones with their versions."""
    listed = subprocess.check_output(["readelf", "--dyn-syms", "-W", library], text=True)
    rows = [row for line in listed.splitlines() if len(row := line.split()) > 7 and row[0][:-1].isdigit()]
    return {row[7] for row in rows if row[6] != "UND"}, {row[7] for row in rows if row[6] == "UND"}


def functions_in(header):
    """Return every function that the driver exports for this header, with the older variants."""
    found = set()
    for flags in ([], ["-D__CUDA_API_VERSION_INTERNAL"], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"]):
        text = subprocess.check_output(["gcc", "-E", "-P", *flags, header], text=True)
        found.update(re.findall(r"\bCUresult\s+(cu\w+)\s*\(", text))
    return found


def unaccounted(functions):
    wrapped, listed = symbols(OWN_LIBRARY)[0], set(" ".join(NOT_WRAPPED.values()).split())
    suspects = set(filter(SUSPECT.search, functions)) - wrapped
    return {name for name in suspects if name.removesuffix("_ptsz") not in listed}


def test_every_function_that_allocates_or_launches_is_wrapped_or_listed():
    functions = functions_in(HEADERS / "cuda.h")
    assert unaccounted(functions) == set()
    assert unaccounted(functions | {"cuMemAlloc_v3", "cuLaunchSwarm"}) == {"cuMemAlloc_v3", "cuLaunchSwarm"}
    assert symbols(OWN_LIBRARY)[0] - functions == {
        "dlsym",
        "nvmlDeviceGetMemoryInfo",
        "nvmlDeviceGetMemoryInfo_v2",
    }


SAME_AS_NVIDIAS = """
#define __CUDA_API_VERSION_INTERNAL
#include <cudaTypedefs.h>
#include <nvml.h>
namespace ours {
#include "driver.h"
}
/* The sizes of a function's parameters, as the digits of one number. */
template <class R, class... A> constexpr unsigned long shape(R (*)(A...)) {
    unsigned long digits = 0;
    ((digits = digits * 16 + sizeof(A)), ...);
    return digits;
}
#define SAME(theirs, name) static_assert(shape((theirs)0) == shape((ours::name##_type *)0));
#define NVIDIAS_LEGACY(name, since) PFN_##name##_v##since
#define NVIDIAS_PER_THREAD(name, since) PFN_##name##_v##since##_ptsz
#define CUDA(name, version, since, stream, ...) SAME(NVIDIAS_##stream(name, since), name##version)
#define NVML(name, version, ...) SAME(decltype(&::name##version), name##version)
WRAPPED_CUDA(CUDA) CALLED_CUDA(CUDA) WRAPPED_NVML(NVML) CALLED_NVML(NVML)
#define AT(theirs, a, own, b) static_assert(offsetof(theirs, a) == offsetof(ours::own, b));
AT(CUmemAllocationProp, location.id, properties, location.id)
AT(CUmemPoolProps, location.id, properties, location.id)
AT(CUgraphNodeParams, alloc.bytesize, node, allocation.bytes)
AT(CUDA_MEM_ALLOC_NODE_PARAMS, bytesize, allocation_node, bytes)
AT(CUDA_ARRAY3D_DESCRIPTOR, Flags, array_3d, flags)
AT(nvmlMemory_v2_t, used, nvml_memory_v2, used)
#define IS(theirs, own) static_assert((int)theirs == (int)ours::own);
IS(CU_MEM_LOCATION_TYPE_DEVICE_LOCALITY_DOMAIN, ON_PART_OF_DEVICE)
IS(CUDA_ARRAY3D_DEFERRED_MAPPING, ARRAY_DEFERRED)
IS(CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, POOL_RESERVED) IS(CU_MEMPOOL_ATTR_USED_MEM_CURRENT, POOL_USED)
IS(CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT, GRAPH_RESERVED) IS(CUDA_ARRAY3D_CUBEMAP, ARRAY_CUBEMAP)
IS(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, PER_THREAD) IS(CUDA_ARRAY3D_LAYERED, ARRAY_LAYERED)
IS(CUDA_ERROR_NOT_FOUND, CUDA_NOT_FOUND) IS(NVML_ERROR_FUNCTION_NOT_FOUND, NVML_FUNCTION_NOT_FOUND)
"""


def test_our_declarations_and_versions_are_those_of_nvidias_headers(tmp_path):
    (tmp_path / "same.cpp").write_text(SAME_AS_NVIDIAS)
    compiler = [sys.executable, "-m", "ziglang", "cc", "-std=c++17", "-w", "-c", "same.cpp"]
    done = subprocess.run(
        [*compiler, f"-I{HEADERS}", f"-I{ROOT}/limiter"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[:3000]


@pytest.mark.parametrize(("machine", "number"), [("x86_64", 62), ("aarch64", 183)])
def test_hami_535_it_needs_only_public_symbols_of_glibc_2_17(machine, number):
    library = OWN_LIBRARY.with_name(f"{machine}.so")
    assert struct.unpack_from("<H", library.read_bytes(), 18) == (number,)
    needed = re.findall(r"NEEDED.*\[(.*)\]", subprocess.check_output(["readelf", "-d", library], text=True))
    assert sorted(needed) == ["libc.so.6", "libdl.so.2"]
    defined, undefined = symbols(library)
    assert defined == symbols(OWN_LIBRARY)[0]
    assert max(int(re.fullmatch(r"\w+@GLIBC_2\.(\d+)(\.\d)?", name)[1]) for name in undefined) <= 17


def compiled(folder, name, source, *flags):
    (folder / "source.c").write_text(f"#define _GNU_SOURCE\n#include <dlfcn.h>\n#include <stdio.h>\n{source}")
    subprocess.run(["gcc", "-o", folder / name, folder / "source.c", *flags], check=True)
    return folder / name


def test_hami_2903_rtld_next_still_starts_from_its_caller(shipped, tmp_path):
    """With a call in place of a jump, each library would find the first one again, without end."""
    link = (
        'int depth(void) { int (*next)(void) = dlsym(RTLD_NEXT, "depth"); return 1 + (next ? next() : 0); }'
    )
    links = [compiled(tmp_path, f"link{i}.so", link, "-shared", "-fPIC") for i in range(3)]
    main = 'int depth(void); int main(void) { printf("%d", depth()); }'
    program = compiled(tmp_path, "main", main, "-Wl,--no-as-needed", *links)
    assert subprocess.check_output([program], env=shipped.container(1024), text=True) == "3"


def test_core_215_other_libraries_keep_their_functions_whatever_their_names(rig, tmp_path):
    source = "int cudnnCreate(void) { return 41; } int cuMemAlloc_v2(void) { return 42; }"
    other = compiled(tmp_path, "other.so", source, "-shared", "-fPIC")
    calls = (
        f"[(other := ctypes.CDLL('{other}')).cudnnCreate(), other.cuMemAlloc_v2(), hasattr(cuda, 'cuNew')]"
    )
    assert rig.program(rig.container(1024))(calls) == [41, 42, False]


def test_a_lookup_leaves_dlerror_as_the_program_expects(shipped, tmp_path):
    main = """int main(void) {
        void *libm = dlopen("libm.so.6", RTLD_NOW), *found = dlsym(libm, "cuMemAlloc_v2");
        printf("%d %d ", !!found, !!dlerror());
        int (*without_a_driver)(void *, long) = dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
        printf("%d ", without_a_driver(&found, 1));
        printf("%d", !!dlerror());
    }"""
    output = subprocess.check_output(
        [compiled(tmp_path, "main", main)], env=shipped.container(1024), text=True
    )
    assert output == "0 1 500 0"


def test_hami_27_an_old_driver_may_lack_functions(rig, driver, tmp_path):
    new = (
        b"cuGetProcAddress",
        b"cuMemAllocAsync",
        b"cuMemPool",
        b"cuGraph",
        b"cuStreamIs",
        b"cuCtxCreate_v4",
    )
    old = (driver / cuda.NAME).read_bytes()
    for name in new:
        old = old.replace(name, name.upper())
    (tmp_path / cuda.NAME).write_bytes(old)
    program = rig.program(rig.container(1024) | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert (
        program("[hasattr(cuda, name) for name in ('cuMemAllocAsync', 'cuGetProcAddress_v2')]") == [False] * 2
    )
    assert program("start() or [fill(), Work().launch()]") == [384, None]
