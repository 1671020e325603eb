"""`gpuwright dashboard`."""


def dashboard() -> None:
    """Print the Grafana dashboard for the node agent's metrics, as JSON."""
    from gpuwright.controller.steps.device_plugin.node_agent import DASHBOARD

    print(DASHBOARD.read_text(), end="")
