---
# What gpuwright's toolkit and runtime steps do to a Docker host, in stock modules. It gathers no facts.
- name: Give Docker the nvidia runtime
  hosts: gpu
  gather_facts: false
  become: true
  vars:
    keyring: /usr/share/keyrings/nvidia-container-toolkit-keyring.gpg
    runtime:
      runtimes:
        nvidia: {path: /usr/bin/nvidia-container-runtime}
  tasks:
    - name: Check the driver
      ansible.builtin.command: nvidia-smi -L
      changed_when: false

    - name: Fetch NVIDIA's key
      ansible.builtin.get_url:
        url: "{{ gpuwright_toolkit_repository }}/gpgkey"
        dest: /var/cache/nvidia-container-toolkit.asc
        checksum: "sha256:{{ key_digest }}"
        mode: "0644"

    - name: Make a keyring of it
      ansible.builtin.command:
        cmd: gpg --dearmor --output {{ keyring }} /var/cache/nvidia-container-toolkit.asc
        creates: "{{ keyring }}"

    - name: Add NVIDIA's repository
      ansible.builtin.apt_repository:
        repo: deb [signed-by={{ keyring }}] {{ gpuwright_toolkit_repository }}/stable/deb/$(ARCH) /
        filename: nvidia-container-toolkit

    - name: Install the toolkit
      ansible.builtin.apt:
        name: "{{ packages }}"
        install_recommends: false

    - name: Read Docker's settings
      ansible.builtin.slurp:
        src: /etc/docker/daemon.json
      register: before

    - name: Add the runtime to them
      vars:
        settings: "{{ before.content | b64decode | from_json }}"
        wanted: "{{ settings | combine(runtime, recursive=true) }}"
      when: wanted != settings
      ansible.builtin.copy:
        content: "{{ wanted | to_nice_json }}"
        dest: /etc/docker/daemon.json
        mode: "0644"
        validate: dockerd --validate --config-file %s
      notify: Reload Docker

    - name: Keep Docker running
      ansible.builtin.systemd_service:
        name: docker
        state: started

  handlers:
    - name: Reload Docker
      ansible.builtin.systemd_service:
        name: docker
        state: reloaded
