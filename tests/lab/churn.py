"""Pods of mixed shapes that write down which card they see, and the judging of what they wrote."""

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


@dataclass(frozen=True)
class Order:
    """``units`` is what the pod must be counted as, worked out here and not by the product."""

    pod: dict
    shape: str
    units: int

    @property
    def name(self):
        return self.pod["metadata"]["name"]


def orders(site, random, count):
    made = []
    while len(made) < count:
        shape, sizes = random.choice(SHAPES), [random.randint(1, 5) for _ in range(2)]
        # Bursts of equal pods are where a plugin that goes by size alone mixes cards up.
        for _ in range(random.choice((1, 1, 4))):
            made.append(_order(site, random, f"churn-{len(made)}", shape, *sizes))
    return made[:count]


def _order(site, random, name, shape, first, second):
    def container(role, units, beats):
        return {
            "name": role,
            "image": site.variables["gpuwright_cuda_image"],
            "command": ["bash", "-c", WITNESS.replace("$", "$$"), "-", f"$(POD_UID).{role}", str(beats)],
            "env": [{"name": "POD_UID", "valueFrom": {"fieldRef": {"fieldPath": "metadata.uid"}}}],
            "resources": {"limits": {names.GPU_MEM: units}},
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
        spec["nodeName"] = random.choice(("gpu1", "gpu2"))
    volumes = [{"name": "notes", "hostPath": {"path": FOLDER, "type": "DirectoryOrCreate"}}]
    pod = site.pod(name, restartPolicy="Never", terminationGracePeriodSeconds=3, volumes=volumes, **spec)
    return Order(pod, shape, units)


@dataclass
class Stay:
    """Each distinct answer of nvidia-smi in a pod's containers, and their first and last sign of life."""

    cards: set
    start: float
    end: float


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


def peaks(by_pod, units):
    """The most that was in use at once on each card."""
    found = defaultdict(int)
    for stay in by_pod.values():
        together = [
            name
            for name, one in by_pod.items()
            if one.cards == stay.cards and one.start <= stay.start <= one.end
        ]
        for card in stay.cards:
            found[card] = max(found[card], sum(units[name] for name in together))
    return dict(found)
