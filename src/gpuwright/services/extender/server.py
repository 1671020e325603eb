"""The scheduler extender: chooses the nodes whose cards suit a pod best, and binds it."""

import gc
import json
import logging
from itertools import filterfalse
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, get_args

from aiohttp import web

from gpuwright.services.common import service, team_rules
from gpuwright.services.common.kube import NODES, PODS, Kube
from gpuwright.services.common.mirror import Mirror
from gpuwright.services.extender import arguments
from gpuwright.services.extender.binder import Binder
from gpuwright.services.extender.impossible import Impossible
from gpuwright.services.extender.preemptor import Preemptor
from gpuwright.shared import names
from gpuwright.shared.errors import GpuwrightError, InputError
from gpuwright.shared.gpu import policy, preemption
from gpuwright.shared.gpu.ledger import Ledger
from gpuwright.shared.gpu.refusals import Refusal, refusal
from gpuwright.shared.gpu.usage import NodeUsage, node_usage
from gpuwright.shared.teams.quota import Quotas
from gpuwright.shared.teams.rules import Rules

log = logging.getLogger(__name__)

# The largest object that the API server accepts, and the names of 5,000 nodes.
MAX_REQUEST_BYTES = 5 * 2**20


class Extender:
    """The extender's HTTP API.

    A failure that a user should read has the status 200, because the scheduler discards the body of any
    other.
    """

    def __init__(self, kube: Kube, placement: policy.Placement = "pack", teams: bool = False) -> None:
        self._ledger = ledger = Ledger()
        self._policy = policy.Policy(placement)
        self._quotas = Quotas(ledger, Rules())
        self._binder = Binder(kube, ledger, self._policy, self._quotas)
        self._preemptor = Preemptor(kube, ledger, self._policy)
        self._impossible = Impossible(kube, ledger)
        live = "status.phase!=Succeeded,status.phase!=Failed"
        self._mirrors = (
            Mirror(kube, NODES, key="name", see=ledger.see_node, forget=ledger.forget_node),
            Mirror(kube, PODS, key="uid", see=self._see_pod, forget=ledger.forget_pod, selector=live),
            *([team_rules.mirror(kube, self._quotas)] if teams else ()),
        )

    async def run(self, port: int) -> None:
        app = web.Application(client_max_size=MAX_REQUEST_BYTES)
        app.add_routes(
            [
                web.post(f"{names.EXTENDER_PATH}/filter", self._filter),
                web.post(f"{names.EXTENDER_PATH}/prioritize", self._prioritize),
                web.post(f"{names.EXTENDER_PATH}/preempt", self._preempt),
                web.post(f"{names.EXTENDER_PATH}/bind", self._bind),
                web.get(f"{names.EXTENDER_PATH}/inspect", self._inspect),
                web.get(f"{names.EXTENDER_PATH}/inspect/{{node}}", self._inspect),
                *service.probe_routes(self._problem),
            ]
        )
        await service.together(
            service.serve_http(app, "127.0.0.1", port),
            self._binder.run(),
            self._preemptor.run(),
            self._impossible.run(),
            *(mirror.run() for mirror in self._mirrors),
        )

    def _see_pod(self, pod: dict[str, Any]) -> None:
        uid = pod["metadata"]["uid"]
        known = self._ledger.share(uid)
        self._ledger.see_pod(pod)
        if share := self._ledger.share(uid):
            self._impossible.see(pod, share)
            if not known:
                self._policy.learn(share.size)

    def _problem(self) -> str:
        reason = next((mirror.problem for mirror in self._mirrors if mirror.problem), "")
        return reason and f"the GPU extender is not in sync with the cluster: {reason}"

    async def _filter(self, request: web.Request) -> web.Response:
        """Keep the nodes where the pod fits. With ``?best``, only the best, which saves ``prioritize``."""
        try:
            pod, nodes = arguments.of_filter(await _body(request))
        except InputError as error:
            return _failure(str(error), status=400)
        if problem := self._problem():
            return _failure(problem)
        if over := self._quotas.refusals(pod.asker, pod.size, nodes, pod.uid):
            nodes = [node for node in nodes if node not in over]
        # Evicting other pods from a node would not bring the pod within its quota.
        refused = {node: Refusal(reason, resolvable=False) for node, reason in over.items()}
        ours, others = self._divide(pod, nodes)
        if "best" in request.query and not pod.fault:
            best = self._policy.best_nodes(self._ledger, pod.uid, ours, pod.size) if ours else []
            if best or others:
                return _filtered([*best, *others], {})
        refused |= {node: why for node in ours if (why := self._refusal(pod, node))}
        if nodes and len(refused) == len(nodes) + len(over):
            await self._preemptor.make_room(
                pod.uid, [node for node, why in refused.items() if why.resolvable]
            )
        return _filtered([node for node in nodes if node not in refused], refused)

    def _divide(self, pod: arguments.Asking, nodes: list[str]) -> tuple[list[str], list[str]]:
        """Return the nodes where we would book the pod's cards, and those that are left to the scheduler."""
        if not pod.size.whole:
            return (nodes, []) if pod.size.units else ([], nodes)
        is_ours = self._ledger.is_ours
        return list(filter(is_ours, nodes)), list(filterfalse(is_ours, nodes))

    def _refusal(self, pod: arguments.Asking, node: str) -> Refusal | None:
        if pod.fault:
            return Refusal(pod.fault, resolvable=False)
        return refusal(self._ledger.account_for(pod.uid, node), pod.size)

    async def _prioritize(self, request: web.Request) -> web.Response:
        try:
            pod, nodes = arguments.of_filter(await _body(request))
        except InputError as error:
            return _failure(str(error), status=400)
        # This answer has no field for an error. Without our scores, the scheduler uses only its own.
        if self._problem() or not pod.size.on_gpu:
            return web.json_response([])
        self._policy.follow(self._ledger, pod.uid)
        scores = self._policy.scores(nodes, pod.size)
        # Encoding a dict for each node would take nearly as long as the scores do.
        entries = [f'{{"Host":{_quoted(node)},"Score":{n}}}' for node, n in zip(nodes, scores, strict=True)]
        return web.json_response(text=f"[{','.join(entries)}]")

    async def _preempt(self, request: web.Request) -> web.Response:
        try:
            (uid, size, priority, _, asker), proposals = arguments.of_preempt(await _body(request))
        except InputError as error:
            return _failure(str(error), status=400)
        # This answer has no field for an error either, and only a failed call makes the scheduler retry soon.
        if problem := self._problem():
            return _failure(problem, status=503)
        if self._preemptor.is_waiting(uid):
            proposals = {}
        over = self._quotas.refusals(asker, size, list(proposals), uid)
        # A node with no victims would fail the whole attempt, so it is left out.
        candidates = {
            node: {"Pods": [{"UID": victim} for victim in chosen], "NumPDBViolations": violations}
            for node, (proposed, violations) in proposals.items()
            if node not in over
            if (chosen := preemption.victims(self._ledger, node, proposed, uid, size, priority))
        }
        return web.json_response({arguments.VICTIMS: candidates})

    async def _bind(self, request: web.Request) -> web.Response:
        try:
            namespace, name, uid, node = arguments.of_bind(await _body(request))
        except InputError as error:
            return _failure(str(error), status=400)
        if problem := self._problem():
            return _failure(problem)
        try:
            await self._binder.bind(namespace, name, uid, node)
        except GpuwrightError as error:
            log.warning("did not bind %s/%s: %s", namespace, name, error)
            return _failure(str(error))
        return web.json_response({"Error": ""})

    async def _inspect(self, request: web.Request) -> web.Response:
        if problem := self._problem():
            return web.json_response({"nodes": [], "error": problem}, status=503)
        nodes = list(filter(self._ledger.is_ours, self._ledger.nodes()))
        if wanted := request.match_info.get("node"):
            if wanted not in nodes:
                return web.json_response({"nodes": [], "error": f"{wanted} shares no GPU"}, status=404)
            nodes = [wanted]
        return web.json_response({"nodes": [_as_gpushare(node_usage(self._ledger, node)) for node in nodes]})


def _filtered(passed: list[str], refused: dict[str, Refusal]) -> web.Response:
    return web.json_response(
        {
            "NodeNames": passed,
            "FailedNodes": {node: why.reason for node, why in refused.items() if why.resolvable},
            "FailedAndUnresolvableNodes": {
                node: why.reason for node, why in refused.items() if not why.resolvable
            },
            "Error": "",
        }
    )


def _failure(message: str, status: int = 200) -> web.Response:
    return web.json_response({"Error": message}, status=status)


async def _body(request: web.Request) -> dict[str, Any]:
    if (request.content_length or 0) > MAX_REQUEST_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_REQUEST_BYTES, request.content_length or 0)
    try:
        body = json.loads(await request.read())
    except (ValueError, RecursionError):
        raise InputError("the request is not JSON") from None
    if not isinstance(body, dict):
        raise InputError("the request is not a JSON object")
    return body


def _as_gpushare(node: NodeUsage) -> dict[str, Any]:
    """Return a node in the format of Alibaba's extender, for the tools that read that format."""
    devs = [
        {
            "id": card.index,
            "totalGPU": card.total,
            "usedGPU": card.booked,
            "pods": [{"name": p.name, "namespace": p.namespace, "usedGPU": p.units} for p in card.pods],
        }
        for card in node.cards
    ]
    return {"name": node.name, "totalGPU": node.total, "usedGPU": node.booked, "devs": devs}


def main() -> None:
    parser = service.argument_parser(__doc__)
    parser.add_argument("--port", type=int, required=True, help="the port to listen on, at 127.0.0.1")
    parser.add_argument("--placement", choices=get_args(policy.Placement), default="pack")
    parser.add_argument("--teams", action="store_true", help="hold pods to their teams' quotas")
    flags = parser.parse_args()
    # The ledger has hundreds of thousands of objects and no cycles, so frequent collections only add pauses.
    gc.set_threshold(50_000)
    service.run(flags, lambda kube: Extender(kube, flags.placement, flags.teams).run(flags.port))


if __name__ == "__main__":
    main()
