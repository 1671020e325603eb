"""The CUDA trial against NVIDIA's compiler and headers. These need the CUDA toolkit, but no card."""

import ctypes
import re
import shutil
import subprocess

import pytest

from gpuwright.controller.verify import cuda, cuda_trial
from gpuwright.lab.system import DATA

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs the CUDA toolkit")

# What ctypes passes for a C type: the size of a number, or of what a pointer points to.
_SHAPES = """
#include <cuda.h>
#include <string_view>
#include <tuple>
#include <type_traits>
template <class T> constexpr int size() {
    if constexpr (std::is_void_v<T>) return 0; else return sizeof(T);
}
template <class T> constexpr bool is_number(int bytes) { return !std::is_pointer_v<T> && sizeof(T) == bytes; }
template <class T> constexpr bool points_to(int bytes) {
    return std::is_pointer_v<T> && size<std::remove_pointer_t<T>>() == bytes;
}
template <class F> struct Of;
template <class... A> struct Of<CUresult(A...)> { using arguments = std::tuple<A...>; };
#define ARGUMENTS(function) Of<decltype(function)>::arguments
#define TEXT(name) #name
#define SYMBOL(name) TEXT(name)
"""


def assert_true_of_the_header(claims, folder):
    text = _SHAPES + "".join(f"static_assert(({claim}));\n" for claim in claims)
    (folder / "claims.cpp").write_text(text)
    done = subprocess.run(
        ["nvcc", "-std=c++17", "-c", "claims.cpp"], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def claim_about(c_type, given):
    if given is ctypes.c_void_p:
        return f"std::is_pointer_v<{c_type}>"
    if given is ctypes.c_char_p:
        return f"points_to<{c_type}>(1)"
    if isinstance(given._type_, type):
        return f"points_to<{c_type}>({ctypes.sizeof(given._type_)})"
    return f"is_number<{c_type}>({ctypes.sizeof(given)})"


def test_every_symbol_and_signature_is_the_headers(tmp_path):
    claims = [
        f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR == {cuda_trial.CAPABILITY_MAJOR}",
        f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR == {cuda_trial.CAPABILITY_MINOR}",
        "sizeof(CUuuid) == 16 && sizeof(CUresult) == sizeof(int)",
    ]
    for symbol, arguments in cuda_trial.SIGNATURES.items():
        name = symbol.removesuffix("_v2")
        # Before CUDA 13, the header offers both versions of this one under their own names.
        if name != "cuDeviceGetUuid":
            claims.append(f'std::string_view(SYMBOL({name})) == "{symbol}"')
        claims.append(f"std::tuple_size_v<ARGUMENTS({symbol})> == {len(arguments)}")
        for position, given in enumerate(arguments):
            claims.append(claim_about(f"std::tuple_element_t<{position}, ARGUMENTS({symbol})>", given))
    assert_true_of_the_header(claims, tmp_path)


def test_the_errors_that_we_explain_and_simulate_are_the_headers(tmp_path):
    simulated = re.findall(r"\bX\((\w+), (\d+)\)", (DATA / "nvidia/libcuda/simulated.h").read_text())
    assert simulated
    claims = [f"CUDA_ERROR_{name} == {code}" for name, code in simulated]
    assert_true_of_the_header([*claims, *(f"{name} > 0" for name in cuda._CAUSES)], tmp_path)


def test_the_ptx_compiles_for_every_card_that_ptxas_knows(tmp_path):
    targets = set(re.findall(r"'(sm_\d+)'", subprocess.check_output(["ptxas", "--help"], text=True)))
    assert targets
    (tmp_path / "trial.ptx").write_bytes(cuda_trial.PTX)
    for target in targets:
        subprocess.run(["ptxas", f"--gpu-name={target}", "trial.ptx"], cwd=tmp_path, check=True)
