import asyncio

import pytest

from tests.unit.services.fake_scheduler import extender


@pytest.fixture
def run(api):
    """Run a scenario against an extender that has synced with the given objects."""

    def runner(scenario, *objects):
        async def main():
            for item in objects:
                api.put(item)
            async with api.running() as kube, extender(kube) as scheduler:
                await scenario(scheduler)

        asyncio.run(main())

    return runner
