---
# The part of the step common_step that runs on hosts.
- name: Plan on all hosts at once for the step {{ common_step }}
  gpuwright:  # noqa: fqcn[action]
    do: plan_hosts
    step: "{{ common_step }}"
  run_once: true  # noqa: run-once[task]
  when: common_may_end | bool
  register: common_work

# Unlike a task that is skipped, this starts no process for each host.
- name: Go on to the next part if no host changes
  ansible.builtin.meta: end_role
  when: common_work.idle | default(false)

- name: Plan on each host for the step {{ common_step }}
  gpuwright:  # noqa: fqcn[action]
    do: plan_host
    step: "{{ common_step }}"
    undo: "{{ common_undo | default(false) }}"
  become: true
  when: not common_work.planned | default(false)
  notify: Release gpuwright's locks

- name: Order the hosts that change into a canary and batches
  gpuwright:  # noqa: fqcn[action]
    do: waves
    step: "{{ common_step }}"
    undo: "{{ common_undo | default(false) }}"
  run_once: true  # noqa: run-once[task]
  any_errors_fatal: true
  register: common_waves

- name: Change them, one wave after another
  ansible.builtin.include_tasks: wave.yml
  loop: "{{ common_waves.waves }}"
  loop_control:
    loop_var: common_wave
    label: "{{ common_wave.hosts | join(', ') }}"
