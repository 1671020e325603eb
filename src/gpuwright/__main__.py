"""`python -m gpuwright`."""

from gpuwright.cli.main import main

main()
