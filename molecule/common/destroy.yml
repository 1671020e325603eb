---
- name: Remove the lab
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run gpuwright lab down
      ansible.builtin.command: gpuwright lab down
      when: lookup('env', 'GPUWRIGHT_KEEP_LAB') != '1'
      changed_when: true

    - name: Forget its inventory, whose ports may soon be somebody else's
      ansible.builtin.file:
        path: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/inventory/lab.yml"
        state: absent
