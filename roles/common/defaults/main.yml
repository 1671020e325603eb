---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_kubeconfig: null  # noqa: var-naming[no-role-prefix]
gpuwright_kube_context: null  # noqa: var-naming[no-role-prefix]
gpuwright_pod_timeout: 900  # noqa: var-naming[no-role-prefix]
gpuwright_batch_size: 10  # noqa: var-naming[no-role-prefix]
gpuwright_failure_budget: 0  # noqa: var-naming[no-role-prefix]
gpuwright_drain_timeout: 600  # noqa: var-naming[no-role-prefix]
gpuwright_allow_disruption: false  # noqa: var-naming[no-role-prefix]
gpuwright_package_proxy: null  # noqa: var-naming[no-role-prefix]
gpuwright_image_mirrors: {}  # noqa: var-naming[no-role-prefix]
gpuwright_registry_proxy: null  # noqa: var-naming[no-role-prefix]
gpuwright_bundle: null  # noqa: var-naming[no-role-prefix]
gpuwright_smi_timeout: 120  # noqa: var-naming[no-role-prefix]
gpuwright_node_selector: null  # noqa: var-naming[no-role-prefix]
gpuwright_patches: []  # noqa: var-naming[no-role-prefix]
gpuwright_before_batch: []  # noqa: var-naming[no-role-prefix]
gpuwright_after_batch: []  # noqa: var-naming[no-role-prefix]
gpuwright_batch_command_timeout: 600  # noqa: var-naming[no-role-prefix]
gpuwright_templates: null  # noqa: var-naming[no-role-prefix]
common_preflight: false
common_may_end: false
