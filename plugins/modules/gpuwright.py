# Written by scripts/generate.py. Edit scripts/generators/plugin.py, not this file.
"""The documentation of the action plugin of this name."""

DOCUMENTATION = r"""
module: gpuwright
short_description: Survey, plan and change GPU hosts and their cluster
description:
  - The roles of this collection are made of this action. It runs gpuwright on the controller, and reaches
    each host through the task's own connection.
  - It supports check mode and diff mode. Its settings are the C(gpuwright_*) variables, which the roles
    document.
  - Its options serve the roles, and may change between releases.
author: The gpuwright maintainers
options:
  do:
    description: What to do.
    type: str
    required: true
    choices:
      survey: Read the host's state.
      plan_host: Plan a step on the host, from a new survey. In check mode, report the changes.
      change_host: Carry out a step on the host.
      unlock_host: Release the host's lock.
      verify_host: Check the host's driver and runtime.
      examine_host: Look for known faults on the host.
      check_inventory: Fail if the inventory could not be read. Ansible would only warn, and succeed with
        no hosts.
      advise: Warn about parts of the inventory that gpuwright or Ansible would ignore.
      find_pools: Tell whether the inventory has a pool.
      find_parked_hosts: Ask the cluster which machines are parked, so that the survey skips them.
      read_inventory: Read and check the settings of every host.
      survey_delegate: Survey the control plane that hosts join through, even if it is outside the limit.
      preflight: Plan every step of the play, so that bad input stops it before anything is written.
      choose_undo: Decide what to undo, and plan it.
      plan_hosts: Plan a step on all hosts at once, from the surveys that the run already has.
      waves: Order the hosts that change into a canary and batches.
      open_wave: Take the lock, run the command before the batch, and drain the Nodes that need it.
      close_wave: Uncordon the Nodes, run the command after the batch, and stop if too many hosts failed.
      change_cluster: Plan a step's part in the cluster, and carry it out.
      unlock_cluster: Release the cluster's lock.
      choose_checks: Choose the checks that are due.
      verify_cluster: Run the checks that need pods, and report all checks.
      examine_cluster: Look for known faults in the cluster, and report all findings.
  step:
    description: The step to work on.
    type: str
    choices:
      - driver
      - cluster
      - toolkit
      - runtime
      - images
      - labels
      - device_plugin
      - booking
      - extender
      - scheduler
      - whole_cards
      - gateway
      - teams
      - portal
      - workspaces
  undo:
    description: Work on the undo of O(step), in the scope that V(choose_undo) has fixed.
    type: bool
  wave:
    description: One item of the list that V(waves) has returned.
    type: dict
  everything:
    description: For V(choose_undo). Take everything out, and not only the last run's changes.
    type: bool
  only_changes:
    description: For V(choose_checks). Verify only what this run has changed.
    type: bool
  may_end:
    description: For V(preflight). Return C(settled) if the play has nothing to do.
    type: bool
"""

EXAMPLES = r"""
# Use the roles, which call this action in the right order.
- name: Install the toolkit
  ansible.builtin.include_role:
    name: gpuwright.platform.toolkit
"""
