"""Gives the plain `pyinfra` command the Ansible inventory that GPUWRIGHT_INVENTORY names.

GPUWRIGHT_INVENTORY=hosts.ini pyinfra inventory/pyinfra_inventory.py deploy_scripts/site.py --dry
"""

all = ["@gpuwright"]
