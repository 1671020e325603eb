import asyncio
import contextlib

from gpuwright.sharing import service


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
