"""The parts of a workspace's pod, each a subcommand."""

import argparse
import os
import sys
from pathlib import Path

from gpuwright.shared import guest


def main() -> None:
    if sys.argv[1:2] == ["command"]:  # It has options of its own.
        from gpuwright.services.guest import command

        sys.exit(command.main(sys.argv[2:]))
    parser = argparse.ArgumentParser(prog="gpuwright.services.guest")
    parser.add_argument("--notes", type=Path, default=guest.NOTES)
    parser.add_argument("--keys", type=Path, default=guest.KEYS)
    parser.add_argument("--notices", type=Path, default=guest.NOTICES)
    parts = parser.add_subparsers(dest="part", required=True)
    part = parts.add_parser("hand-over", help="As root, give the home to its user.")
    part.add_argument("--home", type=Path, required=True)
    part.add_argument("--owner", type=int, nargs=2, required=True)
    part = parts.add_parser("install", help="As the user, check the home and copy this program.")
    part.add_argument("--to", type=Path, default=guest.RUNTIME)
    part.add_argument("--home", type=Path, required=True)
    part = parts.add_parser("supervise", help="Run the server, and note when the workspace is idle.")
    part.add_argument("--idle", type=float, required=True)
    part.add_argument("--port", type=int)
    part.add_argument("--gateway", type=int)
    part.add_argument("--whole-container", action="store_true")
    part.add_argument("command", nargs="+")
    part = parts.add_parser("sshd", help="Serve SSH.")
    part.add_argument("--address", default="")
    part.add_argument("--port", type=int, required=True)
    part.add_argument("--token", type=Path, default=guest.TOKEN)
    parts.add_parser("stop-when-idle", help="Scale the Deployment to 0 when it is idle.").add_argument(
        "deployment"
    )
    parts.add_parser("keys", help="Print the keys that may log in now.")
    parts.add_parser("wipe", help="Empty a home.").add_argument("home", type=Path)
    parts.add_parser("serve-home", help="Serve a home as an archive, and take one.").add_argument(
        "home", type=Path
    )
    part = parts.add_parser("fetch-home", help="Copy the home that another pod serves.")
    part.add_argument("address")
    part.add_argument("home", type=Path)
    given = parser.parse_args()

    # Imported late, since some subcommands run as long as the workspace does and should use little memory.
    if given.part == "hand-over":
        from gpuwright.services.guest import home

        home.hand_over(given.home, *given.owner)
    elif given.part == "install":
        from gpuwright.services.guest import home, install

        home.require_writable(given.home)
        install.copy_self(given.to)
    elif given.part == "supervise":
        from gpuwright.services.guest import activity, supervisor

        watch = activity.Watch(given.notes, given.idle, given.port, given.gateway)
        sys.exit(supervisor.run(given.command, watch.look, given.whole_container))
    elif given.part == "sshd":
        from gpuwright.services.guest import sshd

        sshd.run(given.address, given.port, given.token.read_text(), given.keys, given.notes, given.notices)
    elif given.part == "stop-when-idle":
        from gpuwright.services.guest import stopper

        stopper.run(given.notes, given.deployment)
    elif given.part == "keys":
        print(given.keys.read_text(), end="")
    elif given.part == "serve-home":
        from gpuwright.services.guest import transfer

        every_address = "::" if ":" in os.environ["POD_IP"] else ""
        transfer.server(given.home, os.environ["TOKEN"], every_address, guest.TRANSFER_PORT).serve_forever()
    elif given.part == "fetch-home":
        from gpuwright.services.guest import transfer

        transfer.fetch(given.address, guest.TRANSFER_PORT, os.environ["TOKEN"], given.home)
    else:
        from gpuwright.services.guest import home

        home.wipe(given.home)


if __name__ == "__main__":
    main()
