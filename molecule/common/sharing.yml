---
- name: Pods share cards
  hosts: control_plane[0]
  gather_facts: false
  become: true
  environment:
    KUBECONFIG: /etc/kubernetes/admin.conf
  vars:
    # 10 and 10 cannot share a card of 14 GiB, and 4 fits beside either.
    shares: {large-a: 10, large-b: 10, small: 4}
  tasks:
    - name: Run three pods on gpu1, and take them away again
      block:
        - name: Create them
          ansible.builtin.command:
            cmd: kubectl create --filename -
            stdin: "{{ pod | to_json }}"
          vars:
            pod:
              apiVersion: v1
              kind: Pod
              metadata: {name: "{{ item.key }}", labels: {app: molecule}}
              spec:
                nodeSelector: {kubernetes.io/hostname: gpu1}
                terminationGracePeriodSeconds: 0
                containers:
                  - name: main
                    image: "{{ gpuwright_cuda_image }}"
                    command: [sleep, "86400"]
                    resources: {limits: {aliyun.com/gpu-mem: "{{ item.value }}"}}
          loop: "{{ shares | dict2items }}"
          changed_when: true

        - name: Wait for them
          ansible.builtin.command: kubectl wait --for=condition=Ready pods --selector app=molecule --timeout=180s
          changed_when: false

        - name: Ask each which cards it sees
          ansible.builtin.command: kubectl exec {{ item }} -- nvidia-smi --query-gpu=uuid --format=csv,noheader
          loop: "{{ shares | list }}"
          register: seen
          changed_when: false

        - name: Each sees one card; the large ones differ, and the small one shares with one of them
          ansible.builtin.assert:
            that:
              - cards | map('length') | unique == [1]
              - cards[0] != cards[1]
              - cards[2] in cards[:2]
          vars:
            cards: "{{ seen.results | map(attribute='stdout_lines') | list }}"
      always:
        - name: Delete them
          ansible.builtin.command: kubectl delete pods --selector app=molecule
          changed_when: true

- name: The other engine finds nothing to change
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Plan with pyinfra
      ansible.builtin.command: gpuwright plan --exit-code -i {{ lookup('env', 'MOLECULE_EPHEMERAL_DIRECTORY') | quote }}/inventory/lab.yml
      changed_when: false
