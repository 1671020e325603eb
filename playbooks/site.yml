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
  # common checks every setting. Ansible's own check would start a process for each role and host.
  tasks:
    - name: Run the role driver
      ansible.builtin.import_role:
        name: driver
        rolespec_validate: false
      tags: [driver]

    - name: Run the role cluster
      ansible.builtin.import_role:
        name: cluster
        rolespec_validate: false
      tags: [cluster]

    - name: Run the role toolkit
      ansible.builtin.import_role:
        name: toolkit
        rolespec_validate: false
      tags: [toolkit]

    - name: Run the role runtime
      ansible.builtin.import_role:
        name: runtime
        rolespec_validate: false
      tags: [runtime]

    - name: Run the role images
      ansible.builtin.import_role:
        name: images
        rolespec_validate: false
      tags: [images]

    - name: Run the role labels
      ansible.builtin.import_role:
        name: labels
        rolespec_validate: false
      tags: [labels]

    - name: Run the role device_plugin
      ansible.builtin.import_role:
        name: device_plugin
        rolespec_validate: false
      tags: [device_plugin]

    - name: Run the role booking
      ansible.builtin.import_role:
        name: booking
        rolespec_validate: false
      tags: [booking]

    - name: Run the role extender
      ansible.builtin.import_role:
        name: extender
        rolespec_validate: false
      tags: [extender]

    - name: Run the role scheduler
      ansible.builtin.import_role:
        name: scheduler
        rolespec_validate: false
      tags: [scheduler]

    - name: Run the role whole_cards
      ansible.builtin.import_role:
        name: whole_cards
        rolespec_validate: false
      tags: [whole_cards]

    - name: Run the role gateway
      ansible.builtin.import_role:
        name: gateway
        rolespec_validate: false
      tags: [gateway]

    - name: Run the role teams
      ansible.builtin.import_role:
        name: teams
        rolespec_validate: false
      tags: [teams]

    - name: Run the role portal
      ansible.builtin.import_role:
        name: portal
        rolespec_validate: false
      tags: [portal]

    - name: Run the role workspaces
      ansible.builtin.import_role:
        name: workspaces
        rolespec_validate: false
      tags: [workspaces]

    - name: Run the role verify
      ansible.builtin.import_role:
        name: verify
        rolespec_validate: false
      tags: [verify]
