"""Reading an inventory as the playbooks do, with the tasks that reach no host."""

import os
import subprocess
import sys

from tests.manual import ROOT

_PLAYBOOK = """
- hosts: all
  gather_facts: false
  tasks:
    - {gpuwright: {do: advise}, run_once: true}
    - {gpuwright: {do: read_inventory}, run_once: true}
"""
_ENVIRONMENT = {"ANSIBLE_ACTION_PLUGINS": str(ROOT / "plugins/action"), "ANSIBLE_NOCOLOR": "1"}


def read_with_ansible(inventory, folder):
    (folder / "read.yml").write_text(_PLAYBOOK)
    return subprocess.run(
        [sys.executable, "-m", "ansible.cli.playbook", "-i", inventory, "read.yml"],
        cwd=folder,
        env=os.environ | _ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
