---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
gpuwright_node_name: null  # noqa: var-naming[no-role-prefix]
gpuwright_cluster: false  # noqa: var-naming[no-role-prefix]
gpuwright_node_address: null  # noqa: var-naming[no-role-prefix]
gpuwright_containerd_package: null  # noqa: var-naming[no-role-prefix]
gpuwright_containerd_version: null  # noqa: var-naming[no-role-prefix]
gpuwright_containerd_config: null  # noqa: var-naming[no-role-prefix]
gpuwright_kernel_modules:  # noqa: var-naming[no-role-prefix]
  - overlay
  - br_netfilter
gpuwright_sysctls:  # noqa: var-naming[no-role-prefix]
  net.ipv4.ip_forward: '1'
  net.bridge.bridge-nf-call-iptables: '1'
gpuwright_ignore_preflight_errors: []  # noqa: var-naming[no-role-prefix]
gpuwright_kubernetes_version: 1.37.4  # noqa: var-naming[no-role-prefix]
gpuwright_kubernetes_package_revision: null  # noqa: var-naming[no-role-prefix]
gpuwright_kubernetes_repository: https://pkgs.k8s.io  # noqa: var-naming[no-role-prefix]
gpuwright_kubernetes_key_fingerprint: DE15B14486CD377B9E876E1A234654DA9A296436  # noqa: var-naming[no-role-prefix]
gpuwright_kubernetes_image_repository: registry.k8s.io  # noqa: var-naming[no-role-prefix]
gpuwright_control_plane_endpoint: null  # noqa: var-naming[no-role-prefix]
gpuwright_pod_subnet: 10.244.0.0/16  # noqa: var-naming[no-role-prefix]
gpuwright_service_subnet: 10.96.0.0/12  # noqa: var-naming[no-role-prefix]
gpuwright_pod_network: https://raw.githubusercontent.com/flannel-io/flannel/v0.28.9/Documentation/kube-flannel.yml  # noqa: var-naming[no-role-prefix]
gpuwright_pod_network_sha256: null  # noqa: var-naming[no-role-prefix]
gpuwright_disable_swap: true  # noqa: var-naming[no-role-prefix]
gpuwright_kubeadm_config: {}  # noqa: var-naming[no-role-prefix]
