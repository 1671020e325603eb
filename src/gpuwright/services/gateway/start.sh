#!/bin/sh
# Runs launcher.py with the first Python of the image that has ipykernel.
# Arguments: patterns for more folders to look in, after those on PATH.

# Imports run outside the user's folder, where a file could hide a module.
can_import() {
  (cd / && "$1" -c "import sys, $2; sys.exit(sys.version_info < (3, 6))") >/dev/null 2>&1
}

# An image that is built for Enterprise Gateway may prepare more in its own command.
# This status tells kernel_pod.py to start it again with that command.
if command -v bootstrap-kernel.sh >/dev/null && can_import python "ipykernel, Cryptodome"; then
  exit 75
fi

tried=
IFS=:
for folder in $PATH $*; do
  for python in "$folder"/python "$folder"/python3 "$folder"/python3.? "$folder"/python3.??; do
    [ -x "$python" ] || continue
    if can_import "$python" "ipykernel, zmq"; then
      exec "$python" "${0%/*}/launcher.py"
    fi
    tried="$tried $python"
  done
done

echo "No Python 3 in this image can import ipykernel. Tried:${tried:- none, as it has no Python}." \
  "Add 'pip install ipykernel' to the image, or choose another image." >&2
exit 1
