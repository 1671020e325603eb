"""A step that gpuwright does not have, in one module."""

from gpuwright.controller.planning.component import Component
from gpuwright.controller.planning.step import StepDoc
from gpuwright.shared.kube.objects import metadata


class Fence(Component):
    name = "fence"
    title = "the fence"
    kinds = ("NetworkPolicy",)

    def build(self, given):
        spec = {"podSelector": {"matchLabels": {"fenced": "true"}}, "policyTypes": ["Ingress"]}
        about = metadata("gpuwright-fence", "default", component=self.name)
        api = "networking.k8s.io/v1"
        return [{"apiVersion": api, "kind": "NetworkPolicy", "metadata": about, "spec": spec}]


FENCE = Fence().step(StepDoc("Fence some pods in", touches=["A NetworkPolicy"], undo="It is deleted."))
