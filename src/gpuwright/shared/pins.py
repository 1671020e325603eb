"""Third-party versions that gpuwright installs unless a setting says otherwise."""

TOOLKIT_REPOSITORY = "https://nvidia.github.io/libnvidia-container"
TOOLKIT_KEY_FINGERPRINT = "C95B321B61E88C1809C4F759DDCAE044F796ECB0"
TOOLKIT_VERSION = "1.20.2-1"
NVIDIA_DOCKER2_VERSION = "2.14.0-1"

# The long-term branch. Debian's archive has one branch for each release.
DRIVER_BRANCH = 580
DEBIAN_DRIVER_BRANCHES = {"12": 535, "13": 550}
DRIVER_REPOSITORY = "https://developer.download.nvidia.com/compute/cuda/repos"
DRIVER_KEY_FINGERPRINT = "610C7B14E068A878070DA4E99CD0A493D42D0685"

KUBERNETES_REPOSITORY = "https://pkgs.k8s.io"
KUBERNETES_KEY_FINGERPRINT = "DE15B14486CD377B9E876E1A234654DA9A296436"
KUBERNETES_VERSION = "1.37.4"
# The defaults of earlier gpuwright releases. An inventory that names one still follows its cluster.
FORMER_KUBERNETES_VERSIONS = ("1.34.3",)
# Each pause image, by the first minor version of Kubernetes that gets it.
PAUSE_FROM = {24: "pause:3.10.1", 36: "pause:3.10.2"}
KUBERNETES_IMAGE_REPOSITORY = "registry.k8s.io"
POD_NETWORK = "https://raw.githubusercontent.com/flannel-io/flannel/v0.28.9/Documentation/kube-flannel.yml"
POD_NETWORK_SHA256 = "e875824be2f552b45711dbda91af81b17eb961d00025d914d9fef18fad8f09c0"
# The one that this manifest names.
POD_SUBNET = "10.244.0.0/16"

BASE_IMAGE = "docker.io/library/python:3.13.7-slim-trixie"
CUDA_IMAGE = "docker.io/nvidia/cuda:12.8.1-base-ubuntu22.04"
# From 2.18 on, TensorFlow needs cuDNN 9, while its official images hold cuDNN 8 and so find no GPU.
TENSORFLOW_VERSION = "2.17.0"
TENSORFLOW_IMAGE = f"docker.io/tensorflow/tensorflow:{TENSORFLOW_VERSION}-gpu"
TENSORFLOW_JUPYTER_IMAGE = f"{TENSORFLOW_IMAGE}-jupyter"
# Jupyter's image with PyTorch for CUDA 12.8, and ipykernel 6.
PYTORCH_IMAGE = "quay.io/jupyter/pytorch-notebook:cuda12-2025-08-18"
GATEWAY_VERSION = "3.3.0"
GATEWAY_IMAGE = f"docker.io/elyra/enterprise-gateway:{GATEWAY_VERSION}"
KERNEL_IMAGE = TENSORFLOW_JUPYTER_IMAGE
JUPYTER_IMAGE = "quay.io/jupyter/base-notebook:2025-12-31"
JUPYTERLAB_VERSION = "4.5.1"
CODE_SERVER_VERSION = "4.138.0"
CODE_SERVER_IMAGE = f"docker.io/codercom/code-server:{CODE_SERVER_VERSION}"
NVIDIA_PLUGIN_IMAGE = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"
# Its tag is the cluster's version.
SCHEDULER_IMAGE = "registry.k8s.io/kube-scheduler"

EXTENDER_PORT = 10276

# What only the lab is built from.
LAB_KUBERNETES_VERSION = "1.34.3"
LAB_CODE_SERVER_VERSION = "4.114.0"
LAB_ELYRA_KERNEL_IMAGE = f"docker.io/elyra/kernel-tf-gpu-py:{GATEWAY_VERSION}"
LAB_ETCD_TAG = "3.5.16-0"
LAB_COREDNS_VERSION = "1.8.4"
LAB_JUPYTER_PYTHON = "3.11"
LAB_DRIVER_VERSIONS = ("550.163.01", "580.95.05")
