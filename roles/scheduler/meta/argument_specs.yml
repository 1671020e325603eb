---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Point each kube-scheduler at the extender.
    options:
      gpuwright_health_timeout:
        description: Seconds for a daemon to be healthy after a change, before the original is restored.
        type: int
        default: 120
      gpuwright_second_scheduler:
        description: Run a scheduler of gpuwright's own, named gpuwright-scheduler, and leave the control
          plane alone.
        type: bool
        default: false
      gpuwright_extender_port:
        description: The loopback port of the extender on each control plane.
        type: int
        default: 10276
