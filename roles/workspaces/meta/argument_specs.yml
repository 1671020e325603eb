---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Keep the declared workspaces.
    options:
      gpuwright_image_pull_secrets:
        description: Names of Secrets with registry logins, for all of gpuwright's pods. Create them in
          kube-system and in gpuwright_namespace.
        type: list
        elements: str
        default: []
      gpuwright_namespace:
        description: The namespace of the gateway, kernels and workspaces.
        type: str
        default: gpuwright
      gpuwright_gateway_image:
        description: The image of Jupyter Enterprise Gateway 3.3.
        type: str
        default: docker.io/elyra/enterprise-gateway:3.3.0
      gpuwright_kernels:
        description: The kernels, by name. With none there is one, named tensorflow.
        type: dict
        default: {}
      gpuwright_default_kernel:
        description: The kernel for a client that names none, instead of the first by name.
        type: str
      gpuwright_kernel_image:
        description: The image of a kernel that names none.
        type: str
        default: docker.io/tensorflow/tensorflow:2.17.0-gpu-jupyter
      gpuwright_pytorch_image:
        description: The image of a kernel or workspace that names `pytorch`.
        type: str
        default: quay.io/jupyter/pytorch-notebook:cuda12-2025-08-18
      gpuwright_kernel_gpu_mem:
        description: The share of a kernel that names none, in GiB.
        type: int
        default: 2
      gpuwright_kernel_idle_timeout:
        description: Seconds after which an idle kernel is stopped, even with its tab open. 0 means never.
        type: int
        default: 3600
      gpuwright_share_wait:
        description: Seconds that a kernel or a workspace waits for room, before it says that there is
          none.
        type: int
        default: 20
      gpuwright_tolerations:
        description: Taints that kernels, workspaces and the gateway tolerate, such as `sku=gpu:NoSchedule`.
        type: list
        elements: str
        default: []
      gpuwright_default_cpu_limit:
        description: The CPU limit of a kernel or workspace that names none. With it, every container
          has one.
        type: str
      gpuwright_default_memory_limit:
        description: The memory limit of a kernel or workspace that names none. With it, every container
          has one.
        type: str
      gpuwright_profiles:
        description: Sets of keys that workspaces and jobs can name as their `profile`.
        type: dict
        default: {}
      gpuwright_workspaces:
        description: The workspaces that apply keeps, by name.
        type: dict
        default: {}
      gpuwright_workspace_idle_timeout:
        description: Seconds without a connection or a GPU process, after which a workspace stops. 0 means
          never.
        type: int
        default: 14400
      gpuwright_workspace_image:
        description: The image of an ssh or code-server workspace that names none.
        type: str
        default: docker.io/tensorflow/tensorflow:2.17.0-gpu
      gpuwright_jupyter_image:
        description: The image of a jupyter workspace that names none.
        type: str
        default: quay.io/jupyter/base-notebook:2025-12-31
      gpuwright_code_server_image:
        description: The image whose /usr/lib/code-server is copied into a code-server workspace.
        type: str
        default: docker.io/codercom/code-server:4.138.0
      gpuwright_home_storage_class:
        description: The storage class of new homes, instead of the cluster's default.
        type: str
      gpuwright_home_shared:
        description: That class offers ReadWriteMany, so a jupyter workspace's kernels may run on any
          node.
        type: bool
        default: false
      gpuwright_home_dir:
        description: The folder on a node for new homes, where the cluster has no storage class to use.
        type: str
        default: /var/lib/gpuwright-homes
      gpuwright_teams:
        description: The teams, by name.
        type: dict
        default: {}
      gpuwright_people:
        description: The SSH keys of the teams' members, by name.
        type: dict
        default: {}
      gpuwright_datasets:
        description: The datasets that workspaces and jobs find under /data, by name.
        type: dict
        default: {}
      gpuwright_job_grace:
        description: Seconds that a job gets to save its work when it must give way.
        type: int
        default: 30
      gpuwright_portal:
        description: Run the portal.
        type: bool
        default: false
