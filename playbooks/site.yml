---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Make a shared GPU platform
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
    common_may_end: "{{ verify_only_changes }}"
    verify_only_changes: true
  roles:
    - role: common  # Named here, or it would take the first step's tag and be skipped with it.
    - role: driver
      tags: [driver]
    - role: cluster
      tags: [cluster]
    - role: toolkit
      tags: [toolkit]
    - role: runtime
      tags: [runtime]
    - role: images
      tags: [images]
    - role: labels
      tags: [labels]
    - role: device_plugin
      tags: [device_plugin]
    - role: booking
      tags: [booking]
    - role: extender
      tags: [extender]
    - role: scheduler
      tags: [scheduler]
    - role: whole_cards
      tags: [whole_cards]
    - role: gateway
      tags: [gateway]
    - role: teams
      tags: [teams]
    - role: portal
      tags: [portal]
    - role: workspaces
      tags: [workspaces]
    - role: verify
      tags: [verify]
