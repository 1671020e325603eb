"""The pyinfra engine. It carries out plans and decides nothing."""
