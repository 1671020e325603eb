"""The device plugin's grants and arbiter, with plain processes in place of containers."""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

from gpuwright.services.device_plugin.arbiter import Arbiter
from gpuwright.services.device_plugin.grants import OWN_LIBRARY, Grant, Grants
from gpuwright.shared.gpu import limits

PROGRAM = Path(__file__).with_name("program.py")


class Program:
    """A running program.py."""

    def __init__(self, env: Mapping[str, str], errors: Path) -> None:
        self._errors = errors
        with errors.open("w") as stream:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(
                [sys.executable, "-IS", PROGRAM], env=env, stdin=pipe, stdout=pipe, stderr=stream, text=True
            )

    def send(self, expression: str) -> None:
        print(expression, file=self.process.stdin, flush=True)

    def read(self) -> Any:
        assert self.process.stdout
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"the program ended with status {self.process.wait()}: {self.errors()}")
        return json.loads(line)

    def __call__(self, expression: str) -> Any:
        self.send(expression)
        return self.read()

    def errors(self) -> str:
        return self._errors.read_text()

    def kill(self) -> None:
        with self.process:
            self.process.kill()


class Rig:
    """``cards`` has each card's MiB by UUID. ``env`` is what a program needs to find the driver."""

    def __init__(self, cards: Mapping[str, int], env: Mapping[str, str], library: Path = OWN_LIBRARY) -> None:
        self.cards, self.env, self._library = dict(cards), dict(env), library
        self.waits: list[Grant] = []
        self._ratios = defaultdict[str, dict[str, int]](dict)
        self._stack, self._count = ExitStack(), 0

    def __enter__(self) -> Self:
        # The path of a unix socket has to be short.
        self.folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="limits")))
        self.start_arbiter()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_arbiter()
        self._stack.close()

    def start_arbiter(self) -> None:
        """Start as a new device plugin does, with nothing but the folder."""
        self._grants, self._loop = Grants(self.folder, self._library), asyncio.new_event_loop()
        self._arbiter = Arbiter(self._grants, self.waits.append)
        self._task = self._loop.create_task(self._arbiter.run())
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        self._update()

    def _serve(self) -> None:
        with suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._task)
        # The connections close in the next round.
        self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.close()

    def stop_arbiter(self) -> None:
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._task.cancel)
            self._thread.join()

    def _update(self, grant: Grant | None = None) -> None:
        async def update() -> None:
            if grant:
                self._grants.write(grant)
            await self._arbiter.follow_grants()
            self._arbiter.set_ratios({card: dict(own) for card, own in self._ratios.items()})

        asyncio.run_coroutine_threadsafe(update(), self._loop).result()

    def container(
        self, share_mib: int, cards: Sequence[int] = (0,), percent: int = 0, lease_seconds: int = 0
    ) -> dict[str, str]:
        """Make a grant, and return the variables of a process in its container."""
        self._count += 1
        own = dict(list(self.cards.items())[index] for index in cards)
        grant = Grant([str(self._count)], own, share_mib, limits.CONTEXT_MIB, lease_seconds)
        if percent:
            self._ratios[next(iter(own))][grant.owner] = percent
        self._update(grant)
        preload = [*self.env.get("LD_PRELOAD", "").split(), str(self.folder / grant.name / limits.LIBRARY)]
        return self.env | {"LD_PRELOAD": " ".join(preload), "CUDA_VISIBLE_DEVICES": ",".join(own)}

    def program(self, env: Mapping[str, str] | None = None) -> Program:
        """Start a program. Without ``env`` it has no limit."""
        self._count += 1
        program = Program(self.env if env is None else env, self.folder / f"{self._count}.log")
        self._stack.callback(program.kill)
        return program

    def race(
        self, envs: Sequence[Mapping[str, str] | None], seconds: float, as_graph: bool = False
    ) -> list[int]:
        """Keep a program busy in each container at the same time, and return the steps that each finished."""
        programs = list(map(self.program, envs))
        for program in programs:
            if code := program("start()"):
                raise RuntimeError(f"CUDA did not start: error {code}")
        begin = time.time() + 0.5
        for program in programs:
            program.send(f"busy({begin}, {begin + seconds}, {as_graph})")
        steps = [program.read() for program in programs]
        for program in programs:
            program.kill()
        return steps


def folder_of(env: Mapping[str, str]) -> Path:
    """Return the folder of a container's grant."""
    return Path(env["LD_PRELOAD"].split()[-1]).parent


def real_cards() -> Rig:
    """Return a rig on this machine's own cards."""
    query = ["nvidia-smi", "--query-gpu=uuid,memory.total,memory.reserved", "--format=csv,noheader,nounits"]
    rows = [line.split(", ") for line in subprocess.check_output(query, text=True).splitlines()]
    return Rig({uuid: int(total) - int(reserved) for uuid, total, reserved in rows}, os.environ)
