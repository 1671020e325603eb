---
- name: Docker hands out cards, and keeps its own settings
  hosts: gpu
  gather_facts: false
  become: true
  tasks:
    - name: Try a container
      ansible.builtin.import_tasks: ../common/tasks/docker_cards.yml

    - name: Ask Docker about itself
      ansible.builtin.command: docker info --format json
      register: info
      changed_when: false

    - name: Without a kubelet, nvidia is not made the default
      ansible.builtin.assert:
        that:
          - (info.stdout | from_json).DefaultRuntime == 'runc'
          - (info.stdout | from_json).Labels == ['rack=lab']

    - name: Try a CUDA image under the default runtime
      ansible.builtin.command: docker run --rm {{ gpuwright_cuda_image }} ls /dev/nvidiactl
      register: plain
      changed_when: false
      failed_when: "'No such file' not in plain.stderr"
