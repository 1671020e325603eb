---
# Written by scripts/generate.py. Edit src/gpuwright/settings.py, not this file.
argument_specs:
  main:
    short_description: Survey the hosts and read the inventory, for the other roles.
    options:
      gpuwright_kubeconfig:
        description: A kubeconfig on the controller to reach the cluster with, instead of a control-plane
          host.
        type: str
      gpuwright_kube_context:
        description: 'The context of that kubeconfig. It is required: the current one is never used.'
        type: str
      gpuwright_pod_timeout:
        description: Seconds for a pod or a container to start, image pull included.
        type: int
        default: 900
      survey_preflight:
        description: Plan every step of the play first, and stop on bad input.
        type: bool
        default: false
