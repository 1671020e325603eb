---
- name: Docker works, with everybody's settings
  hosts: gpu
  gather_facts: false
  become: true
  tasks:
    - name: Try a container
      ansible.builtin.import_tasks: ../common/tasks/docker_cards.yml

    - name: Look for the bystander
      ansible.builtin.import_tasks: ../common/tasks/bystander.yml

    - name: Read daemon.json
      ansible.builtin.slurp:
        src: /etc/docker/daemon.json
      register: daemon_json

    - name: It has our runtime beside the host's own labels
      ansible.builtin.assert:
        that:
          - "'nvidia' in settings.runtimes"
          - settings.labels == (['owner=them'] if inventory_hostname == 'gpu2' else ['rack=lab'])
      vars:
        settings: "{{ daemon_json.content | b64decode | from_json }}"

- name: Sharing works
  ansible.builtin.import_playbook: ../common/sharing.yml
