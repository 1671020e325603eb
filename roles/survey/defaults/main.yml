---
# Written by scripts/generate.py. Edit src/gpuwright/settings.py, not this file.
gpuwright_kubeconfig: null  # noqa: var-naming[no-role-prefix]
gpuwright_kube_context: null  # noqa: var-naming[no-role-prefix]
gpuwright_pod_timeout: 900  # noqa: var-naming[no-role-prefix]
survey_preflight: false
