---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Add the nvidia runtime to Docker and containerd.
    options:
      gpuwright_health_timeout:
        description: Seconds to wait for a daemon to be healthy after a change, before the original is
          restored.
        type: int
        default: 120
      gpuwright_replace_default_runtime:
        description: Make nvidia the default runtime even if the current default is not runc.
        type: bool
        default: false
      gpuwright_registry_mirrors:
        description: Mirrors of Docker Hub to add, for Docker and for the kubelet's containerd.
        type: list
        elements: str
        default: []
      gpuwright_docker_log_driver:
        description: Docker's log driver. A change restarts Docker.
        type: str
      gpuwright_docker_log_options:
        description: Docker's log options, such as max-size. A change restarts Docker.
        type: dict
        default: {}
      gpuwright_require_booking:
        description: Give no card to a container that booked none, even if its image asks for all of them.
        type: bool
        default: false
      gpuwright_enforcement:
        description: 'What holds new pods to their shares: off, library (ours), or driver (615 or later).
          Neither has run on a real card yet.'
        type: str
        default: 'off'
