"""The library's side of turns and leases. The arbiter's decisions have tests of their own."""

import select
import signal
import socket
import time

import pytest

from benchmarks.limited.rig import folder_of
from tests.lab.site import eventually

OUT_OF_MEMORY = 2


class Arbiter:
    """A scripted arbiter, and a program that has started CUDA."""

    def __init__(self, rig):
        env = rig.container(4096)
        rig.stop_arbiter()
        (path := folder_of(env) / "arbiter").unlink(missing_ok=True)
        self.listener = socket.socket(socket.AF_UNIX)
        self.listener.bind(str(path))
        self.listener.listen()
        self.program = rig.program(env)
        assert self.program("start() or bool(work := Work())") is True

    def gives_turn_to(self, call):
        self.program.send(call)
        self.connection = getattr(self, "connection", None) or self.listener.accept()[0]
        assert self.connection.recv(1) == b"T"
        assert is_silent(self.program.process.stdout)
        self.connection.send(b"G")
        return self.program.read()


def is_silent(stream):
    return not select.select([stream], [], [], 0.05)[0]


@pytest.fixture
def arbiter(rig):
    arbiter = Arbiter(rig)
    with arbiter.listener:
        yield arbiter
        arbiter.connection.close()


LAUNCHES = [
    "work.launch()",
    "must(cuda.cuLaunchKernel_ptsz(work.kernel, *[1] * 6, 0, None, work._parameters, None))",
    "must(cuda.cuLaunchCooperativeKernel(work.kernel, *[1] * 6, 0, None, work._parameters))",
    "must(cuda.cuLaunchKernelEx((c_uint * 14)(*[1] * 6), work.kernel, work._parameters, None))",
    "work.begin_capture() or work.launch() or work.end_capture()",
    "work.launch_graph()",
]


def test_hami_1445_every_launch_waits_for_the_turn_and_so_does_a_graph(arbiter):
    for call in LAUNCHES:
        assert arbiter.gives_turn_to(call) is None
        assert arbiter.program(call) is None
        arbiter.connection.send(b"S")
        assert arbiter.connection.recv(1) == b"D"


def test_a_turn_is_given_back_only_after_the_queued_work(arbiter):
    began = time.monotonic()
    arbiter.gives_turn_to("Work(300_000).launch()")
    arbiter.connection.send(b"S")
    assert arbiter.connection.recv(1) == b"D"
    assert time.monotonic() - began >= 0.3


def test_an_idle_process_gives_the_turn_back_only_if_others_wait(arbiter):
    arbiter.gives_turn_to("work.launch()")
    assert is_silent(arbiter.connection)
    arbiter.connection.send(b"W")
    assert arbiter.connection.recv(1) == b"D"
    # An order that crossed with that answer does not end the next turn.
    arbiter.connection.send(b"S")
    arbiter.gives_turn_to("work.launch()")
    assert is_silent(arbiter.connection)


def test_a_turn_lasts_until_a_capture_ends(arbiter):
    arbiter.gives_turn_to("work.begin_capture()")
    arbiter.connection.send(b"WS")
    assert is_silent(arbiter.connection)
    assert arbiter.program("work.launch() or work.end_capture()") is None
    assert arbiter.connection.recv(1) == b"D"


def test_launches_run_freely_without_an_arbiter_and_take_turns_again_with_one(arbiter):
    arbiter.gives_turn_to("work.launch()")
    arbiter.connection.send(b"S")
    assert arbiter.connection.recv(1) == b"D"
    arbiter.connection.close()
    arbiter.connection = arbiter.listener.accept()[0]
    arbiter.program.send("work.launch()")
    assert arbiter.connection.recv(1) == b"T"
    arbiter.listener.close()
    arbiter.connection.close()
    assert arbiter.program.read() is None


def test_a_pod_on_two_cards_takes_no_turns(shipped):
    program = shipped.program(shipped.container(4096, cards=(0, 1), percent=100))
    assert program("start() or Work(0).launch() or len(os.listdir('/proc/self/task'))") == 1


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
def test_the_turn_moves_on_from_a_process_that_dies_or_hangs(shipped, fate):
    holder, other = (shipped.program(shipped.container(4096, percent=50)) for _ in range(2))
    assert holder("start() or Work().launch()") is None
    holder.process.send_signal(fate)
    assert other("start() or Work().launch()") is None


@pytest.mark.full
@pytest.mark.parametrize("as_graph", [False, True])
def test_core_314_ratios_of_30_and_70_split_the_throughput(shipped, as_graph):
    steps = shipped.race([shipped.container(4096, percent=percent) for percent in (30, 70)], 5, as_graph)
    assert 100 * steps[0] / sum(steps) == pytest.approx(30, abs=5)


def on_demand(rig, count, seconds=60):
    return [rig.program(rig.container(8192, lease_seconds=seconds)) for _ in range(count)]


def queue(program):
    program.send("start() or fill()")
    eventually(program.errors, "the message about waiting")


def test_three_shares_of_8_gib_take_turns_on_a_card_of_14_in_order(rig):
    first, second, third = on_demand(rig, 3)
    assert first("start() or fill()") == 7552
    queue(second)
    queue(third)
    assert second.errors() == (
        "gpuwright: waiting for 8 GiB of GPU memory, for up to 60 s, "
        "because other programs are using the GPU.\n"
    )
    assert first("stop()") == 0
    assert second.read() == 7552
    assert is_silent(third.process.stdout)
    second.kill()
    assert third.read() == 7552
    assert len(rig.waits) == 2


def test_a_containers_processes_share_one_lease_which_ends_with_the_last(shipped):
    env = shipped.container(8192, lease_seconds=60)
    first, second, [other] = shipped.program(env), shipped.program(env), on_demand(shipped, 1)
    assert first("start()") == 0
    queue(other)
    assert second("start()") == 0
    first.kill()
    time.sleep(0.6)
    assert is_silent(other.process.stdout)
    second.kill()
    assert other.read() == 7552


def test_a_wait_that_lasts_too_long_ends_as_out_of_memory(rig):
    first, second = on_demand(rig, 2, seconds=1)
    assert [first("start()"), second("start()")] == [0, OUT_OF_MEMORY]
    assert "did not become free in 1 s" in second.errors()
    first.kill()
    assert second("start() and start()") == 0


def test_a_new_arbiter_knows_the_leases_and_programs_wait_for_it(shipped):
    first, second = on_demand(shipped, 2)
    assert first("start()") == 0
    shipped.stop_arbiter()
    queue(second)
    assert "device plugin does not answer" in second.errors()
    assert first("alloc(64)") == 0
    shipped.start_arbiter()
    eventually(lambda: shipped.waits, "the request")
    first.kill()
    assert second.read() == 7552
