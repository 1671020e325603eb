---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Point each kube-scheduler at the extender.
    options:
      gpuwright_health_timeout:
        description: Seconds to wait for a daemon to be healthy after a change, before the original is
          restored.
        type: int
        default: 120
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
      gpuwright_extender_port:
        description: The loopback port of the extender on each control plane.
        type: int
        default: 10276
      gpuwright_teams:
        description: The teams, by name.
        type: dict
        default: {}
