"""The memory limit. A test that names HAMi or core is about a fault from Project-HAMi's issues."""

import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.limited import simulated
from benchmarks.limited.rig import PROGRAM, Rig, folder_of
from gpuwright.host import grants as on_host
from gpuwright.services.node_agent.owners import counted_pids
from gpuwright.shared.gpu.limits import CONTEXT_MIB

SHARE = 4096
ROOM = SHARE - CONTEXT_MIB
OUT_OF_MEMORY = 2


def test_a_container_stops_at_its_share_and_its_neighbour_goes_on(rig):
    greedy, neighbour = rig.program(rig.container(SHARE)), rig.program(rig.container(8192))
    assert greedy("start() or info()") == [ROOM, SHARE]
    assert greedy("[fill(), alloc(1), info()]") == [ROOM, OUT_OF_MEMORY, [0, SHARE]]
    assert neighbour("start() or fill()") == 8192 - CONTEXT_MIB
    assert greedy("[free(), alloc(64)]") == [0, 0]
    assert greedy.errors() == (
        "gpuwright: refused 64 MiB of GPU memory: this container uses 4096 of its 4096 MiB. "
        "Each CUDA process counts 640 MiB of that.\n"
    )


def test_without_the_library_one_program_takes_the_card_from_its_neighbour(shipped):
    assert shipped.program()("start() or fill()") > 14000
    assert shipped.program()("start()") == OUT_OF_MEMORY


def test_each_card_has_its_own_limit_however_cuda_numbers_it(rig):
    env = rig.container(SHARE, cards=(0, 1))
    first, second = rig.program(env), rig.program(env | {"CUDA_VISIBLE_DEVICES": "1,0"})
    assert first("start(0) or alloc(1000)") == 0
    assert second("start(1) or info()") == [SHARE - 2 * CONTEXT_MIB - 1000, SHARE]
    assert second("start(0) or fill()") == ROOM


def test_a_card_that_was_not_booked_gives_nothing(rig):
    program = rig.program(rig.container(SHARE) | {"CUDA_VISIBLE_DEVICES": "1"})
    assert program("start()") == OUT_OF_MEMORY
    assert "did not book" in program.errors()


@pytest.mark.parametrize("damage", ["limits", "account", "format", "empty"])
def test_hami_1346_a_grant_that_cannot_be_read_refuses_and_says_so(rig, damage):
    env = rig.container(SHARE)
    limits = folder_of(env) / "limits"
    if damage in ("limits", "account"):
        (folder_of(env) / damage).unlink()
    else:
        limits.write_text(limits.read_text().replace("format 1", "format 2") * (damage == "format"))
    program = rig.program(env)
    assert program("start()") == OUT_OF_MEMORY
    assert "cannot be read" in program.errors()


def test_hami_1346_every_user_can_read_a_grant_whatever_the_umask(host):
    before = os.umask(0o077)
    try:
        with Rig(*host) as rig:
            folder = folder_of(rig.container(SHARE))
            modes = {path.name: path.stat().st_mode & 0o7 for path in (folder, *folder.iterdir())}
    finally:
        os.umask(before)
    assert (modes.pop(folder.name), modes.pop("arbiter"), set(modes.values())) == (5, 6, {4})


def test_hami_2125_the_limit_needs_no_variable(shipped):
    """A container loads the library through /etc/ld.so.preload. The loader's option stands in for that."""
    library = shipped.container(SHARE)["LD_PRELOAD"]
    loader = next(
        line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if "/ld-" in line
    )
    command = [loader, "--preload", library, sys.executable, "-IS", PROGRAM, "start() or fill()"]
    assert subprocess.check_output(command, env=shipped.env, text=True) == f"{ROOM}\n"


def test_hami_2500_a_stopped_process_blocks_nobody_and_a_killed_one_frees_its_part(rig):
    env = rig.container(SHARE)
    victim, other = rig.program(env), rig.program(env)
    assert victim("start() or alloc(2048)") == 0
    # The child outlives its parent, and has its open files.
    child = victim("os.fork() or (time.sleep(60), os._exit(0))")
    try:
        victim.send("[alloc(1) or free() for _ in range(10**7)]")
        victim.process.send_signal(signal.SIGSTOP)
        assert other("start() or alloc(512)") == 0
        victim.kill()
        assert other("fill()") == ROOM - 512
    finally:
        os.kill(child, signal.SIGKILL)


def test_a_child_of_fork_has_an_account_of_its_own(rig):
    program = rig.program(rig.container(SHARE))
    # CUDA works in the child only if the parent has not started it. But the library has read its grant.
    assert program("cuda.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0)") == 3
    in_child = "os._exit(0 if start() or fill() == %d else 1)"
    assert program(f"os.waitstatus_to_exitcode(os.waitpid(os.fork() or {in_child % ROOM}, 0)[1])") == 0
    assert program("start() or alloc(1024)") == 0
    assert program("os.waitpid(os.fork() or os._exit(free() and 0), 0)[1]") == 0
    assert program("info()") == [ROOM - 1024, SHARE]


def test_hami_1662_many_processes_start_at_once_and_just_those_that_fit_win(shipped):
    env = shipped.container(12 * CONTEXT_MIB)
    programs = [shipped.program(env) for _ in range(32)]
    for _ in range(5):
        for program in programs:
            program.send("start()")
        winners = [program for program in programs if program.read() == 0]
        assert len(winners) == 12
        assert [winner("stop()") for winner in winners] == [0] * 12


def test_hami_1662_loading_the_library_does_nothing(shipped):
    script = "import os; print(sorted(os.listdir('/proc/self/fd')), len(os.listdir('/proc/self/task')))"
    runs = [
        subprocess.run([sys.executable, "-IS", "-c", script], env=env, capture_output=True, text=True)
        for env in (shipped.env, shipped.container(SHARE))
    ]
    assert (runs[1].stdout, runs[1].stderr) == (runs[0].stdout, "")


def test_core_306_an_allocation_that_the_driver_refuses_is_refunded(rig):
    program, hog = rig.program(rig.container(SHARE)), rig.program()
    assert program("start()") == 0
    hog("start() or fill()")
    failing = [
        "alloc(1024)",
        "cuda.cuMemAllocAsync(byref(c_uint64()), c_size_t(2**30), None)",
        "cuda.cuMemCreate(byref(c_uint64()), c_size_t(2**30), (c_uint * 8)(1, 0, 1, 0), c_uint64(0))",
        "cuda.cuCtxCreate_v2(byref(c_void_p()), 0, 0)",
        "cuda.cuMemAlloc_v2(None, c_size_t(2**20))",
        "cuda.cuMemAlloc_v2(byref(c_uint64()), c_size_t(2**64 - 1))",
        "cuda.cuMemFree_v2(c_uint64(4096))",
    ]
    assert [program(call) for call in failing] == [2, 2, 2, 2, 1, 2, 1]
    assert program("info()")[0] < 64
    hog.kill()
    assert program("info()") == [ROOM, SHARE]


def test_the_agent_and_doctor_see_which_processes_are_counted(shipped):
    limited, other = shipped.program(shipped.container(SHARE)), shipped.program()
    assert [limited("start()"), other("start()")] == [0, 0]
    for counted in (counted_pids(Path("/proc")), on_host.limited_pids("/proc")):
        assert {limited.process.pid, other.process.pid} & counted == {limited.process.pid}


@pytest.mark.parametrize("seed", range(3))
def test_random_calls_and_kills_agree_with_a_model(rig, seed):
    chance, env = random.Random(seed), rig.container(SHARE)
    blocks = {rig.program(env): None for _ in range(4)}
    for _ in range(120):
        program = chance.choice(list(blocks))
        room = SHARE - sum(CONTEXT_MIB + sum(own) for own in blocks.values() if own is not None)
        own, dice = blocks[program], chance.random()
        if own is None:
            assert program("start()") == (0 if room >= CONTEXT_MIB else OUT_OF_MEMORY)
            blocks[program] = [] if room >= CONTEXT_MIB else None
        elif dice < 0.5:
            mib = chance.choice([1, 100, 700, max(room, 1), room + 1])
            assert program(f"alloc({mib})") == (0 if mib <= room else OUT_OF_MEMORY)
            own += [mib] * (mib <= room)
        elif dice < 0.75 and own:
            own.pop(place := chance.randrange(len(own)))
            assert program(f"free({place})") == 0
        elif dice < 0.85:
            assert program("[os.waitpid(os.fork() or os._exit(0), 0)[1], info()]") == [0, [room, SHARE]]
        elif dice < 0.95:
            assert program("stop()") == 0
            blocks[program] = None
        else:
            program.kill()
            del blocks[program]
            blocks[rig.program(env)] = None


def test_threads_that_allocate_and_take_turns_race_on_nothing(host, driver, thread_sanitized, tmp_path):
    load = simulated.build_load(driver, tmp_path / "load", "-fsanitize=thread")
    with Rig(*host, thread_sanitized) as rig:
        # The sanitizer cannot cope with the address randomisation of recent kernels.
        command = ["setarch", "-R", load, "mixed", "400", "4"]
        envs = [rig.container(SHARE, percent=50) for _ in range(2)]
        runs = [
            subprocess.Popen(
                [*command[:2], "env", f"LD_PRELOAD={env['LD_PRELOAD']}", *command[2:]],
                env=rig.env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
            )
            for env in envs
        ]
        outputs = [run.communicate()[0] for run in runs]
    assert [output.split()[1:] for output in outputs] == [[str(CONTEXT_MIB)]] * 2, outputs
