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
        description: 'The context to use in gpuwright_kubeconfig. It is required: the current context
          is never used.'
        type: str
      gpuwright_pod_timeout:
        description: Seconds to wait for a pod or a container to start, including the image pull.
        type: int
        default: 900
      gpuwright_batch_size:
        description: How many hosts are changed at once. The first host is changed alone.
        type: int
        default: 10
      gpuwright_failure_budget:
        description: How many GPU workers may fail before the run stops. The run still ends as a failure.
        type: int
        default: 0
      gpuwright_drain_timeout:
        description: Seconds to wait for a Node's pods to be evicted.
        type: int
        default: 600
      gpuwright_allow_disruption:
        description: Allow changes that disrupt running workloads, and the drain before them. Workspaces
          and kernels are restarted only if this is true for every host.
        type: bool
        default: false
      gpuwright_package_proxy:
        description: The proxy through which a host fetches packages and keys.
        type: str
      gpuwright_image_mirrors:
        description: A mirror, as host and path, for each registry. Images are renamed to use it.
        type: dict
        default: {}
      gpuwright_registry_proxy:
        description: The proxy through which the controller reaches registries.
        type: str
      gpuwright_bundle:
        description: A folder from `gpuwright bundle`. Packages and images then come only from it.
        type: str
      gpuwright_smi_timeout:
        description: How many seconds nvidia-smi may take to answer a survey or the device plugin.
        type: int
        default: 120
      gpuwright_node_selector:
        description: Labels, as key=value,key=value. The inventory entry then represents those Nodes,
          without SSH.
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
        description: Seconds that the command before or after a batch may take.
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
        description: Skip idle steps, and end the play if all are. Only for plays of our roles alone.
        type: bool
        default: false
