"""The real `apply`, with steps and locks that only print. The second step waits for the unlock."""

from gevent import monkey

monkey.patch_all(dns=False)

import threading  # noqa: E402
import time  # noqa: E402

from gpuwright import actions, lock  # noqa: E402
from gpuwright.cli.main import main  # noqa: E402
from gpuwright.fleet import Fleet  # noqa: E402
from gpuwright.plan import steps  # noqa: E402
from gpuwright.plan.model import Change, Record  # noqa: E402
from tests.unit.builders import machine  # noqa: E402

made, releasing = set(), threading.Event()


def step(name):
    change = Change(f"do the {name}", "", [Record({}), Record({})])
    return steps.Step(name, lambda _: [] if name in made else [change])


def act(fleet, host, change, action):
    print("began", change.step, flush=True)
    while change.step == "second" and not releasing.is_set():
        time.sleep(0.01)
    made.add(change.step)


def release(remote, holder):
    releasing.set()
    time.sleep(0.2)  # The worker ends its action meanwhile, and must not begin the next.
    print("released", remote.name, flush=True)


wanted = [step("first"), step("second"), step("third")]
steps.select = lambda only=(): wanted
Fleet.machine = lambda self, name: machine()
actions.on_host, lock.take_host, lock.release_host = act, lambda *_: None, release
main()
