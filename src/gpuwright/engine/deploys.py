"""Deploys for the plain `pyinfra` command. Each script in deploy_scripts/ calls one of these."""

from gpuwright.controller.engines.pyinfra.deploys import remove, rollback, site, step

__all__ = ["remove", "rollback", "site", "step"]
