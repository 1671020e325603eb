---
# Written by scripts/generate.py. Edit the settings in src/, not this file.
argument_specs:
  main:
    short_description: Give no card without a booking.
    options:
      gpuwright_require_booking:
        description: Give no card to a container that booked none, even if its image asks for all of them.
        type: bool
        default: false
