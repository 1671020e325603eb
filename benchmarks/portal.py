"""Times the portal while many people keep pages open.

Each open page asks again every four seconds, as the portal's script does, over a TLS connection of its own.
"""

import argparse
import asyncio
import gc
import random
import re
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import aiohttp
from busy_portal.running import Running, running
from busy_portal.site import Site

REFRESH_SECONDS = 4
TEAM_SIZE, ADMINS = 40, 5
# A stylesheet costs the server next to nothing, so it shows the floor: TLS, HTTP and this program.
FLOOR = "/static/portal.css"


def large_site(folder: Path, people: int) -> Site:
    """Everybody has a workspace and three jobs. Half of the workspaces run, and some jobs run or wait."""
    everybody = [f"p{n}" for n in range(people)]
    teams = {
        f"t{n}": {"members": everybody[n : n + TEAM_SIZE], "gpu_mem": 800}
        for n in range(0, people, TEAM_SIZE)
    }
    site = Site(folder, nodes=64, cards=8, teams=teams, portal_admins=everybody[:ADMINS])
    for n, user in enumerate(everybody):
        site.add_workspace(user, user, "ssh" if n % 4 < 2 else "jupyter", "127.0.0.1" if n % 2 else None)
        for number, state in enumerate(
            ("succeeded", "succeeded", ("running", "waiting", "succeeded")[n % 3])
        ):
            site.add_job(f"job-{user}-{number}", user, state)
    return site


def page_of(n: int) -> str:
    if n < ADMINS:
        return "/admin/gpus" if n % 2 else "/admin/work"
    return ("/", "/", "/", "/jobs", "/jobs", f"/workspaces/p{n}", f"/jobs/job-p{n}-2", "/queue")[n % 8]


async def watch(portal: Running, pages: int, seconds: int) -> tuple[dict[str, list[float]], list[str]]:
    """Return the milliseconds of each kind of page, and the API server's requests meanwhile."""
    times, rng = defaultdict[str, list[float]](list), random.Random(0)

    async def sign_in(n: int) -> aiohttp.ClientSession:
        async with control.get(f"/invite?user=p{n}&seconds=600") as answer:
            secret = (await answer.json())["secret"]
        jar, connector = aiohttp.CookieJar(unsafe=True), aiohttp.TCPConnector(ssl=False)
        browser = aiohttp.ClientSession(
            portal.url, cookie_jar=jar, connector=connector, raise_for_status=True
        )
        (await browser.post(f"/invitations/{secret}")).release()
        return browser

    async def keep_open(browser: aiohttp.ClientSession, path: str, pause: float) -> None:
        await asyncio.sleep(rng.uniform(0, pause))
        for _ in range(int(seconds / pause)):
            began = time.perf_counter()
            async with browser.get(path, allow_redirects=False) as answer:
                if answer.status != 200 or not await answer.read():
                    raise RuntimeError(f"{path} gave the status {answer.status}.")
            times[re.sub(r"[\w-]*p\d+[\w-]*", "NAME", path)].append(1000 * (time.perf_counter() - began))
            await asyncio.sleep(pause)

    async with aiohttp.ClientSession(f"http://127.0.0.1:{portal.ports.control}") as control:
        browsers = [await sign_in(n) for n in range(pages + 1)]
    gc.freeze()  # This process also holds the made-up site. Its own collections are not the portal's delay.
    before = len(portal.site.requests)
    await asyncio.gather(
        *(keep_open(browser, page_of(n), REFRESH_SECONDS) for n, browser in enumerate(browsers[:-1])),
        keep_open(browsers[-1], FLOOR, 0.2),
    )
    await asyncio.gather(*(browser.close() for browser in browsers))
    return times, portal.site.requests[before:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--pages", type=int, default=500)
    parser.add_argument("--seconds", type=int, default=40)
    flags = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        running(large_site(Path(folder), flags.people), Path(folder)) as portal,
    ):
        times, requests = asyncio.run(watch(portal, flags.pages, flags.seconds))
        memory = re.findall(r"Vm(?:HWM|RSS):\s+(\d+)", Path(f"/proc/{portal.process.pid}/status").read_text())
    times["every page"] = [one for path, own in times.items() if path != FLOOR for one in own]
    for path, own in sorted(times.items()):
        own.sort()
        print(
            f"{path}: {len(own)} requests, median {own[len(own) // 2]:.1f} ms, p99 "
            f"{own[len(own) * 99 // 100]:.1f} ms"
        )
    print(f"The portal's memory: {int(memory[1]) >> 10} MiB, and at most {int(memory[0]) >> 10}.")
    kinds = Counter("renewed watches" if one.endswith("watch") else "others" for one in requests)
    print(
        f"Requests to the API server: {kinds['renewed watches']} renewed watches, and "
        f"{kinds['others']} others."
    )


if __name__ == "__main__":
    main()
