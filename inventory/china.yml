---
# A cluster in mainland China, with public mirrors. docs/closed-networks.md explains each setting.
# Others run these mirrors, and may limit or end them: read their pages before you depend on one.
all:
  children:
    control_plane:
      hosts:
        cp1: {ansible_host: 192.0.2.10}
    gpu:
      hosts:
        gpu1: {ansible_host: 192.0.2.21}
  vars:
    ansible_user: ubuntu

    # The University of Science and Technology of China: https://mirrors.ustc.edu.cn/help/
    # The keys must still have the fingerprints of NVIDIA's and Kubernetes' own.
    gpuwright_toolkit_repository: https://mirrors.ustc.edu.cn/libnvidia-container
    gpuwright_kubernetes_repository: https://mirrors.ustc.edu.cn/kubernetes
    gpuwright_wheel_index: https://mirrors.ustc.edu.cn/pypi/simple

    # DaoCloud: https://github.com/DaoCloud/public-image-mirror
    # It limits its rate, and serves only the images on its allow list.
    gpuwright_image_mirrors:
      docker.io: m.daocloud.io/docker.io
      ghcr.io: m.daocloud.io/ghcr.io
      nvcr.io: m.daocloud.io/nvcr.io
      quay.io: m.daocloud.io/quay.io
      registry.k8s.io: m.daocloud.io/registry.k8s.io

    # That list lacks elyra/enterprise-gateway, which the Jupyter gateway and Jupyter workspaces run.
    # To use them, copy that image to a registry of your own, name it here, and turn the gateway on.
    gpuwright_gateway: false
    # gpuwright_gateway_image: registry.example/elyra/enterprise-gateway:3.3.0

    # For your own pods and containers, which keep Docker Hub's names.
    # gpuwright_registry_mirrors: [https://docker.m.daocloud.io]

    # USTC's instructions fetch both keys from their origins, and the controller fetches a new cluster's
    # pod network from GitHub. Where those are out of reach, use a proxy, and a saved copy of the manifest.
    # gpuwright_package_proxy: http://proxy.example:3128
    # gpuwright_pod_network: kube-flannel.yml
