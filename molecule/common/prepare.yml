---
- name: Note the hosts' state, and start a container that must come through
  hosts: all
  gather_facts: false
  become: true
  tasks:
    - name: Take a fingerprint
      ansible.builtin.import_tasks: tasks/fingerprint.yml

    - name: Keep it
      ansible.builtin.copy:
        content: "{{ fingerprint.stdout }}"
        dest: /root/fingerprint
        mode: "0600"

    - name: Start the bystander
      ansible.builtin.shell: |
        docker rm --force bystander
        docker run --detach --name bystander --network none --stop-timeout 1 {{ gpuwright_cuda_image | quote }} sleep 86400
      when: "'gpu' in group_names"
      changed_when: true
