---
- name: Start the lab
  hosts: localhost
  gather_facts: false
  vars:
    keep: "{{ lookup('env', 'GPUWRIGHT_KEEP_LAB') == '1' }}"
    hosts_wanted: "{{ lookup('env', 'LAB_HOSTS').split() | map('regex_replace', '^', '--host=') | list }}"
  tasks:
    - name: Run gpuwright lab up
      ansible.builtin.command:
        argv: "{{ ['gpuwright', 'lab', 'up'] + ([] if keep else ['--fresh']) + hosts_wanted }}"
      changed_when: true

    - name: Find its inventory
      ansible.builtin.command: gpuwright lab inventory
      register: lab_inventory
      changed_when: false

    - name: Give that to molecule
      ansible.builtin.copy:
        src: "{{ lab_inventory.stdout }}"
        dest: "{{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/inventory/lab.yml"
        mode: "0600"
