---
- name: Check the inventory
  ansible.builtin.import_playbook: check_inventory.yml

- name: Build gpuwright's image and get it onto the nodes
  hosts: all
  gather_facts: false
  vars:
    common_preflight: true
  roles:
    - role: images
      tags: [images]
