"""k3s, and RKE2, which is built on it. gpuwright changes them only through drop-ins for their config.yaml."""
