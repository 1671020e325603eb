"""Which cards of a surveyed host pods can get, in the host's mode."""

from collections import Counter

from gpuwright.controller.planning.survey import Machine
from gpuwright.shared.gpu import offer
from gpuwright.shared.gpu.cards import gib, published_cards
from gpuwright.shared.gpu.offer import Cause, Obstacle
from gpuwright.shared.gpu.smi import Card
from gpuwright.shared.kube.objects import KubeObject

# NVIDIA's plugin and Docker hand out whole cards without checking for these problems.
_HARM_TO_A_WHOLE_CARD = {
    Cause.NEEDS_RESET: "CUDA fails on it",
    Cause.MIG: "a container that gets it sees one MIG instance, or no CUDA device",
    Cause.COMPUTE_MODE: "CUDA refuses processes on it",
}


def is_shared(machine: Machine) -> bool:
    """Tell whether our device plugin serves the host, as opposed to NVIDIA's plugin or Docker."""
    return machine.settings.shares and machine.survey.kubelet is not None


def obstacles(machine: Machine) -> dict[Card, Obstacle]:
    """Find the cards that pods cannot get, or cannot use."""
    settings, shared = machine.settings, is_shared(machine)
    excluded = settings.excluded_cards if shared else ()
    found = {card: offer.obstacle(card, settings.share_unit_mib, excluded) for card in machine.reading.cards}
    return {
        card: one
        for card, one in found.items()
        if one and (shared or _affects_whole_card(machine, card, one))
    }


def _affects_whole_card(machine: Machine, card: Card, obstacle: Obstacle) -> bool:
    if obstacle.cause is Cause.COMPUTE_MODE:
        return card.compute_mode == "Prohibited" or machine.settings.mode == "time_slicing"
    return obstacle.cause in (Cause.DISPLAY, *_HARM_TO_A_WHOLE_CARD)


def usable(machine: Machine) -> list[Card]:
    """List the cards that a pod or a container can get and use."""
    blocked = obstacles(machine)
    return [card for card in machine.reading.cards if card not in blocked]


def for_labels(machine: Machine) -> list[Card]:
    """List the cards that a Node's labels describe: those that are offered, or all if none is."""
    cards, settings = machine.reading.cards, machine.settings

    def counts(card: Card) -> bool:
        if not settings.shares:
            return card.name not in offer.DISPLAY_MODELS
        found = offer.obstacle(card, settings.share_unit_mib, settings.excluded_cards)
        # Such a card is still offered, as unhealthy, and will be back soon.
        return found is None or found.cause is Cause.NEEDS_RESET

    return list(filter(counts, cards)) or list(cards)


def reductions(machine: Machine, node: KubeObject) -> list[str]:
    """Announce the cards that will offer less than the Node's running device plugin does."""
    unit, before = machine.settings.share_unit_mib, {card.uuid: card for card in published_cards(node)}
    changes = Counter(
        (card.name, gib(old.units, unit), gib(offer.units(card, unit), unit))
        for card in (usable(machine) if is_shared(machine) else ())
        if (old := before.get(card.uuid)) and old.unit_mib == unit and old.units > offer.units(card, unit)
    )
    return [
        f"{count} x {model} will offer {new} GiB and not {old}, since the driver reserves some memory. "
        f"Running pods keep their shares. A new pod that asks for more than {new} GiB will not fit there."
        for (model, old, new), count in changes.items()
    ]


def whole_card_count(machine: Machine) -> int:
    """Count the cards that NVIDIA's device plugin offers on this host."""
    return sum(card.name not in offer.DISPLAY_MODELS for card in machine.reading.cards)


def describe(machine: Machine, card: Card, obstacle: Obstacle) -> str:
    """Say in one sentence what is wrong with a card, and what the effect is."""
    if is_shared(machine):
        return offer.describe(card, obstacle)
    effect = _HARM_TO_A_WHOLE_CARD.get(obstacle.cause, "it is not offered")
    return f"Card {card.index} ({card.name}) {obstacle.problem}, so {effect}."


def remarks(machine: Machine) -> list[str]:
    """Give the cause and the fix for each card that is not usable."""
    return [f"{describe(machine, card, one)} {one.fix}".strip() for card, one in obstacles(machine).items()]
