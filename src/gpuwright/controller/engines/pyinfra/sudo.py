"""Runs a shell command as root, under the original sudo and under sudo-rs."""

import shlex

_ASKS, _STARTED = "gpuwright-sudo-asks", "gpuwright-sudo-started"

# `answer` reads sudo's error output, and writes its input. sudo-rs wraps the prompt in other text, and some
# versions read past the password's line. So the command's input (descriptor 3) waits until the command runs.
# A second prompt means a wrong password. The input then ends, and nothing else is tried as a password.
_ANSWER = f"""\
answer() {{
  while IFS= read -r line; do
    case $line in
      *{_STARTED}) cat <&3 & exec cat >&2 ;;
      *{_ASKS}) [ "$asked" ] && exec cat >&2; asked=yes; printf '%s\\n' "$secret" ;;
      *) printf '%s\\n' "$line" >&2 ;;
    esac
  done
}}"""

# Descriptors 4 and 5 are the two ends of one pipe, which leads from sudo back to `answer`. Linux opens either
# end through /dev/stdin, so this works on a full disk too, where mkfifo would fail.
_WITH_PASSWORD = f"""\
unset secret asked
IFS= read -r secret
[ "$(id -u)" = 0 ] && exec "$@"
exec 3<&0
: | {{
  exec 4<&0 5>/dev/stdin
  answer <&4 5>&- | SUDO -S -p '{_ASKS}
' -- sh -c 'echo {_STARTED} >&2; exec "$@"' sh "$@" 2>&5 3<&- 4<&- 5>&- &
  exec 5>&-
  wait $!; status=$?; wait; exit $status
}}"""


def as_root(command: str, sudo: tuple[str, ...], with_password: bool) -> str:
    """Wrap a command in sudo. With ``with_password``, the password must be the first line of its input.

    sudo gets the password only if it asks. It reaches no command line, no environment and no file, and
    never the command's own input.
    """
    inner = ["sh", "-c", command]
    if not sudo:
        return shlex.join(inner)
    if with_password:
        script = f"{_ANSWER}\n{_WITH_PASSWORD.replace('SUDO', shlex.join(sudo))}"
    else:
        script = f'[ "$(id -u)" = 0 ] && exec "$@"; exec {shlex.join(sudo)} -n -- "$@"'
    return shlex.join(["sh", "-c", script, "sh", *inner])
