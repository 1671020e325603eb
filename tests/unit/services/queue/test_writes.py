import asyncio
from types import SimpleNamespace

from gpuwright.services.queue.logs import Logs
from gpuwright.services.queue.writes import JobWrites
from gpuwright.shared.jobs.objects import _ON_FAILURE


def test_a_returned_jobs_pod_is_marked_as_evicted_before_it_is_ended(tmp_path):
    """Kubernetes' failure policy looks at every failed pod, also at one that it has deleted itself."""
    written = []

    async def patch(path, body):
        written.append((path, body))

    def pod(name, phase):
        return {"metadata": {"name": name, "namespace": "team-a"}, "status": {"phase": phase}}

    view = SimpleNamespace(
        pods_of=lambda _: [pod("old", "Failed"), pod("p", "Running")], see_job=lambda _: None
    )
    job = {"metadata": {"name": "j", "namespace": "team-a", "uid": "u", "resourceVersion": "1"}}
    asyncio.run(JobWrites(SimpleNamespace(patch=patch), view, Logs(tmp_path)).send_back(job, "it is needed"))
    (path, marked), (_, suspended) = written
    assert path == "/api/v1/namespaces/team-a/pods/p/status"
    assert _ON_FAILURE[0]["action"] == "Ignore"
    assert _ON_FAILURE[0]["onPodConditions"][0].items() <= marked["status"]["conditions"][0].items()
    assert suspended["spec"] == {"suspend": True}
