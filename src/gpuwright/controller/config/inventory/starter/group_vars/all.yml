---
# No setting is required. These are the ones most often changed; docs/settings.md has them all.

# Every GPU node serves both shares of a card (aliyun.com/gpu-mem) and whole cards (nvidia.com/gpu).
gpuwright_mode: mixed

# A container that booked no GPU sees none.
gpuwright_require_booking: true

# A web portal and one SSH address for researchers. `gpuwright portal invite NAME` prints a link to sign in with.
gpuwright_portal: true
gpuwright_portal_admins: [admin]

# Who may use the portal, and how many GiB of GPU memory each team may hold. See docs/teams.md.
# gpuwright_teams:
#   vision: {members: [ann, bob], gpu_mem: 28}

# Stop a pod at its share of GPU memory. This has not run on a real card yet: read docs/limits.md first.
# gpuwright_enforcement: library

# The share that each notebook kernel books, in GiB, and the idle seconds after which it is stopped.
# gpuwright_kernel_gpu_mem: 2
# gpuwright_kernel_idle_timeout: 3600

# Install Kubernetes too: make a cluster where there is none, and join the hosts that it lacks.
# gpuwright_cluster: true

# Leave the Jupyter gateway out.
# gpuwright_gateway: false

# Mirrors of Docker Hub, for Docker and containerd.
# gpuwright_registry_mirrors: [https://mirror.example.com]

# Docker's log options. Changing them restarts Docker.
# gpuwright_docker_log_options: {max-size: 100m, max-file: 3}

# Push gpuwright's image to your registry, instead of loading it onto each node over SSH.
# gpuwright_image_registry: registry.example.com/platform
