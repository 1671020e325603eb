"""How a share is enforced: the names that the controller, the device plugin and the node agent agree on."""

from typing import Literal

Enforcement = Literal["off", "library", "driver"]

# On a host: a folder for each container that the library limits. It must outlast a reboot, because the
# kubelet then starts the same containers without asking the device plugin again.
HOST_FOLDER = "/var/lib/gpuwright-limits"
# In such a container: its own folder, which holds the library.
CONTAINER_FOLDER = "/run/gpuwright-limit"
LIBRARY = "libgpuwright.so"
# The library's locks begin at this offset, which tells them from others in /proc/locks.
FIRST_LOCK = 3 << 61
# How the library starts the line that says that a program waits for a lease.
WAITING = "gpuwright: waiting for "

# A mount of /dev/null in this folder asks NVIDIA's runtime for the card that it is named after.
DEVICE_REQUESTS = "/var/run/nvidia-container-devices"

CONTEXT_MIB = 640
OVERSUBSCRIPTION = 2
LEASE_WAIT_SECONDS = 600
