---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Roll out the scheduler extender.
    options:
      gpuwright_base_image:
        description: The Python image that gpuwright's image is built on. The controller fetches it.
        type: str
        default: docker.io/library/python:3.13.7-slim-trixie
      gpuwright_image_registry:
        description: A registry and path to push gpuwright's image to, instead of loading it onto each
          node over SSH.
        type: str
      gpuwright_image_pull_secrets:
        description: Names of Secrets with registry logins, for all of gpuwright's pods. Create them in
          kube-system and in gpuwright_namespace.
        type: list
        elements: str
        default: []
      gpuwright_mode:
        description: 'How the node offers its cards: share (by memory), exclusive or time_slicing (as
          nvidia.com/gpu), mixed (both by memory and whole), or on_demand (by memory, held only while
          it is used).'
        type: str
        default: share
      gpuwright_second_scheduler:
        description: Run a second scheduler, named gpuwright-scheduler, instead of changing the control
          plane.
        type: bool
        default: false
      gpuwright_scheduler_image:
        description: The second scheduler's image. If it has no tag, the cluster's version is used.
        type: str
        default: registry.k8s.io/kube-scheduler
      gpuwright_extender_port:
        description: The loopback port of the extender on each control plane.
        type: int
        default: 10276
      gpuwright_placement:
        description: 'Where sharing pods go: pack wastes the least GPU memory, and spread takes the emptiest
          card.'
        type: str
        default: pack
      gpuwright_teams:
        description: The teams, by name.
        type: dict
        default: {}
