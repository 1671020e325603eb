---
- name: List the host's cards
  ansible.builtin.command: nvidia-smi --query-gpu=uuid --format=csv,noheader
  register: host_cards
  changed_when: false

- name: List them in a container that asks for the last
  ansible.builtin.command: >-
    docker run --rm --runtime nvidia --env NVIDIA_VISIBLE_DEVICES={{ host_cards.stdout_lines[-1] }}
    --volume /dev/null:/var/run/nvidia-container-devices/{{ host_cards.stdout_lines[-1] }}
    {{ gpuwright_cuda_image }} nvidia-smi --query-gpu=uuid --format=csv,noheader
  register: container_cards
  changed_when: false

- name: It sees that card alone
  ansible.builtin.assert:
    that: container_cards.stdout_lines == host_cards.stdout_lines[-1:]
