---
- name: Reboot a GPU node and the control plane
  hosts: cp1,gpu1
  gather_facts: false
  become: true
  tasks:
    - name: Reboot
      ansible.builtin.reboot:
        reboot_command: systemctl reboot
        # Lab hosts share a kernel, and so a boot id.
        boot_time_command: systemctl show --value --property UserspaceTimestampMonotonic
        reboot_timeout: 180

- name: Wait for the cluster
  hosts: cp1
  gather_facts: false
  become: true
  tasks:
    - name: Every pod on those hosts has restarted and is ready
      ansible.builtin.command: kubectl --kubeconfig /etc/kubernetes/admin.conf get pods --all-namespaces --output json
      register: listing
      changed_when: false
      vars:
        containers: >-
          {{ (listing.stdout | from_json)['items'] | selectattr('spec.nodeName', 'in', ['cp1', 'gpu1'])
             | selectattr('metadata.ownerReferences', 'defined') | map(attribute='status.containerStatuses') | flatten }}
      until: listing.rc == 0 and containers | map(attribute='restartCount') | min > 0 and containers | map(attribute='ready') is all
      retries: 100
      delay: 3
