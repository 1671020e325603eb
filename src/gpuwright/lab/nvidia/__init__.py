"""The simulated part of the lab: NVIDIA's cards, driver and container toolkit."""
