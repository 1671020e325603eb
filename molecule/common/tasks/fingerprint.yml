---
- name: Sum up every file and package that gpuwright could touch
  ansible.builtin.shell:
    cmd: |
      set -o pipefail
      ls -d /etc/apt /etc/containerd /etc/docker /etc/kubernetes /var/lib/gpuwright /var/lib/dpkg/status 2>/dev/null >/run/watched
      xargs -I{} find {} -type f </run/watched | sort | xargs sha256sum | sha256sum
    executable: /bin/bash
  become: true
  register: fingerprint
  changed_when: false
