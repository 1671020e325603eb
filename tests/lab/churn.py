"""Pods of mixed shapes that write down which cards they see, and the judging of what they wrote."""

from collections import defaultdict
from dataclasses import dataclass

from gpuwright.shared import names

FOLDER = "/var/tmp/churn"
# It ignores SIGTERM, so a deleted pod goes on using its card until its grace period ends.
WITNESS = """
trap '' TERM
cards=$(nvidia-smi --query-gpu=uuid --format=csv,noheader | tr '\\n' ,)
for ((beat = 0; beat <= $2; beat++)); do echo "$1 ${cards%,} $EPOCHREALTIME"; sleep 0.5; done >>"/notes/$1"
"""
SHAPES = ("one", "one", "one", "two", "init", "init_only", "sidecar", "terminating", "bypass")
# Each kind of request with its number of cards.
KINDS = {"share": 1, "divided": 2, "whole": 1, "two_whole": 2}
# A whole-card pod's containers would each get cards of their own, so it has only one that asks.
WHOLE_SHAPES = ("one", "init_only", "terminating", "bypass")


@dataclass(frozen=True)
class Order:
    """``units`` is what the pod takes of each card, worked out here and not by the product. None is all."""

    pod: dict
    shape: str
    kind: str
    units: int | None

    @property
    def name(self):
        return self.pod["metadata"]["name"]


def orders(site, random, count):
    made, kinds = [], list(KINDS)
    while len(made) < count:
        kind = kinds.pop() if kinds else random.choices(list(KINDS), (6, 2, 2, 1))[0]
        shape = random.choice(WHOLE_SHAPES if "whole" in kind else SHAPES)
        sizes = [random.randint(1, 5) for _ in range(2)]
        # Bursts of equal pods are where a plugin that goes by size alone mixes cards up.
        for _ in range(random.choice((1, 1, 4)) if kind == "share" else 1):
            made.append(_order(site, random, f"churn-{len(made)}", shape, kind, *sizes))
    return made[:count]


def _order(site, random, name, shape, kind, first, second):
    def container(role, units, beats):
        limits = {names.WHOLE_GPU: KINDS[kind]} if "whole" in kind else {names.GPU_MEM: units * KINDS[kind]}
        return {
            "name": role,
            "image": site.variables["gpuwright_cuda_image"],
            "command": ["bash", "-c", WITNESS.replace("$", "$$"), "-", f"$(POD_UID).{role}", str(beats)],
            "env": [{"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
            "resources": {"limits": limits},
            "volumeMounts": [{"name": "notes", "mountPath": "/notes"}],
        }

    beats = 9999 if shape == "terminating" else random.randint(4, 14)
    spec, units = {"containers": [container("main", first + second, beats)]}, first + second
    if shape == "two":
        spec["containers"] = [container("main", first, beats), container("other", second, beats)]
    elif shape == "init":
        spec = {
            "initContainers": [container("init", first, 0)],
            "containers": [container("main", second, beats)],
        }
        units = max(first, second)
    elif shape == "init_only":
        plain = {"name": "main", "image": site.variables["gpuwright_cuda_image"], "command": ["sleep", "2"]}
        spec = {"initContainers": [container("init", units, 2)], "containers": [plain]}
    elif shape == "sidecar":
        sidecar = {**container("side", first, 9999), "restartPolicy": "Always"}
        spec = {"initContainers": [sidecar], "containers": [container("main", second, beats)]}
    elif shape == "bypass":
        spec["nodeName"] = random.choice(("gpu1", "gpu2")) if KINDS[kind] == 1 else "gpu1"
    volumes = [{"name": "notes", "hostPath": {"path": FOLDER, "type": "DirectoryOrCreate"}}]
    pod = site.pod(name, restartPolicy="Never", terminationGracePeriodSeconds=3, volumes=volumes, **spec)
    pod["metadata"]["labels"] |= {names.GPU_COUNT: "2"} if kind == "divided" else {}
    return Order(pod, shape, kind, None if "whole" in kind else units)


@dataclass
class Stay:
    """Each distinct answer of nvidia-smi in a pod's containers, and their first and last sign of life."""

    cards: set
    start: float
    end: float

    @property
    def uuids(self):
        return {uuid for answer in self.cards for uuid in answer.split(",")}


def stays(notes):
    """By the pod's UID."""
    seen = defaultdict(list)
    for line in notes.splitlines():
        container, cards, moment = line.split(" ")
        seen[container.partition(".")[0]].append((cards, float(moment)))
    return {
        name: Stay({cards for cards, _ in signs}, min(at for _, at in signs), max(at for _, at in signs))
        for name, signs in seen.items()
    }


def peaks(by_pod, units, sizes):
    """The most that was in use at once on each card. A whole-card pod uses all of its cards."""
    found = defaultdict(int)
    for stay in by_pod.values():
        for card in stay.uuids:
            together = [
                name
                for name, one in by_pod.items()
                if card in one.uuids and one.start <= stay.start <= one.end
            ]
            found[card] = max(found[card], sum(units[name] or sizes[card] for name in together))
    return dict(found)
