---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Label the GPU Nodes
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: labels
      tags: [labels]
