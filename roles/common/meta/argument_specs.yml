---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Survey the hosts, for the other roles, which all depend on this one.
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
      gpuwright_batch_size:
        description: How many hosts take a change at once, after the first has taken it alone.
        type: int
        default: 10
      gpuwright_failure_budget:
        description: How many GPU workers may fail before the run stops. It still ends as a failure.
        type: int
        default: 0
      gpuwright_drain_timeout:
        description: Seconds to wait for a Node's pods to be evicted.
        type: int
        default: 600
      gpuwright_allow_disruption:
        description: Consent to a change that disturbs running work, and to the drain before it. Workspaces
          and kernels are restarted only if every host has it.
        type: bool
        default: false
      gpuwright_package_proxy:
        description: The proxy through which a host fetches packages and keys.
        type: str
      gpuwright_image_mirrors:
        description: A mirror, as host and path, for each registry. Images are renamed to it.
        type: dict
        default: {}
      gpuwright_registry_proxy:
        description: The proxy through which the controller reaches registries.
        type: str
      gpuwright_bundle:
        description: A folder from `gpuwright bundle`. Packages and images then come from it alone.
        type: str
      gpuwright_smi_timeout:
        description: How many seconds nvidia-smi may take to answer a survey or the device plugin.
        type: int
        default: 120
      gpuwright_node_selector:
        description: Labels, as key=value,key=value. The entry then stands for the Nodes that have them,
          with no SSH.
        type: str
      gpuwright_patches:
        description: Changes to the Kubernetes objects that gpuwright renders.
        type: raw
        default: []
      gpuwright_before_batch:
        description: A command that runs on the controller before each batch of hosts is changed.
        type: list
        elements: str
        default: []
      gpuwright_after_batch:
        description: A command that runs on the controller after each batch, even one that failed.
        type: list
        elements: str
        default: []
      gpuwright_batch_command_timeout:
        description: Seconds that each of those two commands may take.
        type: int
        default: 600
      gpuwright_templates:
        description: A folder on the controller with Jinja2 templates that replace gpuwright's own.
        type: str
      common_preflight:
        description: Plan every step of the play first, and stop on bad input.
        type: bool
        default: false
      common_may_end:
        description: End the play if that plan is empty. For a play with nothing but these roles.
        type: bool
        default: false
