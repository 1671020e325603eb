"""Follows the ConfigMap that has the teams' quotas."""

import logging
from typing import Any

from gpuwright.services.common.kube import Kube
from gpuwright.services.common.mirror import Mirror
from gpuwright.shared import names
from gpuwright.shared.errors import InputError
from gpuwright.shared.teams import rules
from gpuwright.shared.teams.quota import Quotas

log = logging.getLogger(__name__)


def mirror(kube: Kube, quotas: Quotas) -> Mirror:
    """Return a Mirror that keeps ``quotas.rules`` up to date. Without the ConfigMap there are no teams."""

    def see(config_map: dict[str, Any]) -> None:
        try:
            quotas.rules = rules.Rules.from_json(config_map.get("data", {}).get(rules.KEY, ""))
        except InputError as error:
            log.error("keeping the earlier quotas: %s", error)

    def forget(_: str) -> None:
        quotas.rules = rules.Rules(history_days=quotas.rules.history_days)

    path, selector = "/api/v1/namespaces/kube-system/configmaps", f"metadata.name={names.TEAMS}"
    return Mirror(kube, path, key="name", see=see, forget=forget, selector=selector)
