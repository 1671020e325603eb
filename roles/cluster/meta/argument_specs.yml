---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Make the cluster, or join the hosts that have gpuwright_cluster to it.
    options:
      gpuwright_node_name:
        description: The name of the host's Node, if its identity and addresses do not identify one. A
          new Node gets it.
        type: str
      gpuwright_cluster:
        description: Join the host to the cluster, and create the cluster if there is none.
        type: bool
        default: false
      gpuwright_node_address:
        description: The address that the host joins with. If unset, the address of its default route.
        type: str
      gpuwright_containerd_package:
        description: The containerd package in the host's repositories. If unset, containerd (containerd.io
          with dnf).
        type: str
      gpuwright_containerd_version:
        description: The containerd package's version. If unset, the distribution's version.
        type: str
      gpuwright_containerd_config:
        description: The text of a new node's config.toml, in place of gpuwright's own.
        type: str
      gpuwright_kernel_modules:
        description: The kernel modules that a new node loads, now and at boot.
        type: list
        elements: str
        default:
          - overlay
          - br_netfilter
      gpuwright_sysctls:
        description: The kernel settings that a new node gets, now and at boot.
        type: dict
        default:
          net.ipv4.ip_forward: '1'
          net.bridge.bridge-nf-call-iptables: '1'
      gpuwright_ignore_preflight_errors:
        description: The kubeadm preflight checks to ignore.
        type: list
        elements: str
        default: []
      gpuwright_kubernetes_version:
        description: A new cluster's version. If left at the default, a node that joins gets the cluster's
          version.
        type: str
        default: 1.37.4
      gpuwright_kubernetes_package_revision:
        description: The revision of Kubernetes' packages, such as 1.1 in 1.34.3-1.1. If unset, the newest
          available.
        type: str
      gpuwright_kubernetes_repository:
        description: Kubernetes' package repository, or a mirror with the same layout.
        type: str
        default: https://pkgs.k8s.io
      gpuwright_kubernetes_key_fingerprint:
        description: The fingerprint that the Kubernetes repository's key must have.
        type: str
        default: DE15B14486CD377B9E876E1A234654DA9A296436
      gpuwright_kubernetes_image_repository:
        description: Where nodes pull Kubernetes' own images from.
        type: str
        default: registry.k8s.io
      gpuwright_control_plane_endpoint:
        description: The name or load balancer in front of a new cluster's API. Several control planes
          need one.
        type: str
      gpuwright_pod_subnet:
        description: A new cluster's address range for pods.
        type: str
        default: 10.244.0.0/16
      gpuwright_service_subnet:
        description: A new cluster's address range for Services.
        type: str
        default: 10.96.0.0/12
      gpuwright_pod_network:
        description: 'The manifest for a cluster with no pod network: a URL, a file on the controller,
          or none.'
        type: str
        default: https://raw.githubusercontent.com/flannel-io/flannel/v0.28.9/Documentation/kube-flannel.yml
      gpuwright_pod_network_sha256:
        description: The SHA-256 that the pod network's manifest must have. It is pinned for the default
          manifest.
        type: str
      gpuwright_disable_swap:
        description: Turn a new node's swap off permanently. If false, a new cluster's kubelets tolerate
          swap.
        type: bool
        default: true
      gpuwright_kubeadm_config:
        description: Fields to merge into kubeadm's configuration, under the kind of each document.
        type: dict
        default: {}
