import asyncio

from gpuwright.shared import names
from gpuwright.shared.teams import rules
from tests.unit.services.builders import eventually, node, other_node, pod, whole
from tests.unit.services.fake_scheduler import extender


def quotas(gib=14, member_gib=None):
    team = rules.TeamRule("vision", gib * 1024, member_gib and member_gib * 1024)
    return {"metadata": {"name": names.TEAMS}, "data": {rules.KEY: rules.Rules({"vision": team}).as_json()}}


def of_team(item, user=None, borrowed=False, owner="Job"):
    item["metadata"] |= {"namespace": "team-vision", "ownerReferences": [{"kind": owner}]}
    item["metadata"]["annotations"] |= {names.USER: user} if user else {}
    item["metadata"]["labels"] = {names.BORROWED_LABEL: "true"} if borrowed else {}
    return item


def play(api, scenario, *objects):
    async def main():
        for item in objects:
            api.put(item)
        async with api.running() as kube, extender(kube, teams=True) as scheduler:
            await scenario(scheduler)

    asyncio.run(main())


def test_binds_at_once_to_different_nodes_stay_within_the_quota(api):
    pods = [of_team(pod(f"p{n}", 5)) for n in range(6)]

    async def scenario(scheduler):
        errors = await asyncio.gather(*(scheduler.bind(f"p{n}", f"n{n}", "team-vision") for n in range(6)))
        assert errors.count("") == 2
        assert all(
            error.startswith("over quota: the team vision holds 10 of 14 GiB") for error in errors if error
        )
        assert api.annotations(f"p{errors.index('')}")[names.QUOTA_CHECKED] == "true"

    play(api, scenario, quotas(), *(node(f"n{n}", 14) for n in range(6)), *pods)


def test_a_whole_card_counts_at_its_size_on_any_plugins_node(api):
    theirs = other_node("theirs", 2)
    theirs["metadata"]["labels"][names.MEMORY_LABEL] = "40960MiB"
    held = of_team(pod("held", 4, on="small", card="GPU-small-0"), "ann")

    async def scenario(scheduler):
        answer = await scheduler.filter(of_team(whole("new", 1)), "small", "large", "theirs")
        assert answer["NodeNames"] == ["small"]
        start = "over quota: the team vision holds 4 of 20 GiB (held of ann: 4), and this needs"
        assert answer["FailedAndUnresolvableNodes"] == {"large": f"{start} 23", "theirs": f"{start} 39"}

    nodes = node("small", 14, 14, mixed=True), node("large", 23, mixed=True), theirs
    play(api, scenario, quotas(20), *nodes, held)


def test_only_a_jobs_pod_may_borrow_and_never_past_its_owners_limit(api):
    held = of_team(pod("held", 8, on="n", card="GPU-n-0"), "ann")

    async def scenario(scheduler):
        assert await scheduler.fits(of_team(pod("job", 8), "bob", borrowed=True), "n")
        assert not await scheduler.fits(of_team(pod("forged", 8), "bob", True, "ReplicaSet"), "n")
        assert not await scheduler.fits(of_team(pod("job", 3), "ann", borrowed=True), "n")
        assert await scheduler.fits(pod("outsider", 14), "n")

    play(api, scenario, quotas(14, 10), node("n", 14, 14), held)


def test_a_damaged_config_map_keeps_the_earlier_quotas_and_a_new_one_counts(api):
    async def scenario(scheduler):
        api.put({**quotas(), "data": {rules.KEY: "{"}})
        api.put(node("later", 14))
        await eventually(lambda: scheduler.fits(pod("plain", 1), "later"))
        assert not await scheduler.fits(of_team(pod("p", 8)), "n")
        api.put(quotas(8))
        await eventually(lambda: scheduler.fits(of_team(pod("p", 8)), "n"))

    play(api, scenario, quotas(4), node("n", 14))
