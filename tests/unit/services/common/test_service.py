import asyncio
import contextlib
import sys

import pytest

from gpuwright.services.common import discovery, service


def test_a_job_that_misses_its_cancellation_is_still_stopped(monkeypatch):
    monkeypatch.setattr(service, "_STOPPING_SECONDS", 0.01)
    ends = []

    async def deaf_once():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.Future()
        try:
            await asyncio.sleep(3)
        except asyncio.CancelledError:
            ends.append("cancelled")

    asyncio.run(service.together(deaf_once(), asyncio.sleep(0)))
    assert ends == ["cancelled"]


def test_a_stop_that_comes_with_a_programs_answer_is_not_lost(monkeypatch):
    communicate = asyncio.subprocess.Process.communicate

    async def main():
        reader = asyncio.current_task()

        async def answer_and_stop(process):
            answer = await communicate(process)
            reader.cancel()
            return answer

        monkeypatch.setattr(asyncio.subprocess.Process, "communicate", answer_and_stop)
        await discovery.run_program(sys.executable, "-c", "pass")
        await asyncio.sleep(0)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())
