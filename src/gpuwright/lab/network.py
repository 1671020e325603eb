"""The lab's network: a bridge in a namespace that has no link to this machine's."""

from pathlib import Path

from gpuwright.lab.state import ROUTER, State
from gpuwright.lab.system import run


def namespace(name: str) -> Path:
    return Path("/run/netns", name)


def enter(state: State) -> list[str]:
    """Return the prefix that makes a command run in the lab's namespace."""
    return ["nsenter", f"--net={namespace(state.name)}"]


def create(state: State) -> None:
    run("ip", "netns", "add", state.name)
    _ip(state, "link set lo up", "link add lan up type bridge", f"address add {ROUTER}/24 dev lan")
    # A bridge otherwise takes the lowest address of its ports, which changes when a host is switched off.
    _ip(state, "link set lan address 02:00:0a:4e:00:01")
    # With forwarding on and no route out, connections fail at once instead of timing out.
    run(*enter(state), "tee", "/proc/sys/net/ipv4/ip_forward", stdin=b"1")


def plug_in(state: State, host: str, pid: int) -> None:
    """Give the namespace of ``pid`` an eth0, with the same hardware address at every boot."""
    number = state.number(host)
    peer = f"name eth0 address 02:00:0a:4e:00:{number:02x} netns {pid}"
    _ip(state, f"link add port{number} type veth peer {peer}", f"link set port{number} master lan up")


def unplug(state: State, host: str) -> None:
    run(*enter(state), "ip", "link", "delete", f"port{state.number(host)}", check=False)


def _ip(state: State, *commands: str) -> None:
    run(*enter(state), "ip", "-batch", "-", stdin="".join(f"{line}\n" for line in commands).encode())
