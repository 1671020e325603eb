"""The real `apply`, with steps and locks that only print. The second step waits for the unlock."""

# ruff: noqa: E402
from gevent import monkey

monkey.patch_all(dns=False)

import threading
import time

from gpuwright.cli.main import main
from gpuwright.controller.execute import (
    actions,
    lock,
)
from gpuwright.controller.execute.fleet import Fleet
from gpuwright.controller.planning.model import Record
from gpuwright.controller.planning.step import Step
from gpuwright.controller.steps import catalog
from gpuwright.shared.changes import Change
from tests.unit.builders import machine

made, releasing = set(), threading.Event()


def step(name):
    change = Change(f"do the {name}", "", [Record({}), Record({})])
    return Step(name, lambda _: [] if name in made else [change])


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
catalog.select = lambda only=(): wanted
Fleet.machine = lambda self, name: machine()
actions.on_host, lock.take_host, lock.release_host = act, lambda *_: None, release
main()
