"""Each step's playbook and deploy script, and the playbook that runs them all."""

from collections.abc import Iterator

from gpuwright.controller.steps import catalog

from .formatting import FROM_STEPS, as_yaml

_SITE_VARIABLES = """\
    common_may_end: "{{ verify_only_changes }}"
    verify_only_changes: true
"""
_COMMON = "    - role: common  # Named here, or it would take the first step's tag and be skipped with it.\n"
_TASKS = """\
  # common checks every setting. Ansible's own check would start a process for each role and host.
  tasks:
"""


def files() -> Iterator[tuple[str, str]]:
    for step in catalog.STEPS:
        yield f"playbooks/{step.name}.yml", _playbook(step.doc.title, "", _role(step.name))
        yield f"deploy_scripts/{step.name}.py", _deploy_script(step.name, step.doc.title)
    roles = _COMMON + _TASKS + "\n".join(map(_import_role, catalog.all_names()))
    yield "playbooks/site.yml", _playbook("Make a shared GPU platform", _SITE_VARIABLES, roles)


def _role(name: str) -> str:
    return f"    - role: {name}\n      tags: [{name}]\n"


def _import_role(name: str) -> str:
    return f"""\
    - name: Run the role {name}
      ansible.builtin.import_role:
        name: {name}
        rolespec_validate: false
      tags: [{name}]
"""


def _playbook(title: str, variables: str, roles: str) -> str:
    return f"""\
---
# {FROM_STEPS}
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

{as_yaml([{"name": title}])}\
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
{variables}  roles:
{roles}"""


def _deploy_script(name: str, title: str) -> str:
    return f'''\
# {FROM_STEPS}
"""{title}."""

from gpuwright.engine import deploys

deploys.step("{name}")
'''
