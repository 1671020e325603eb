---
# Written by scripts/generate.py. Edit the step in src/, not this file.
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Make the cluster, or join the hosts that have gpuwright_cluster to it
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: cluster
      tags: [cluster]
