# Runs once on a bare host, and leaves only the operating system. The two daemons are masked until then.
set -e
dpkg --purge docker.io docker-cli containerd runc containernetworking-plugins
systemctl unmask containerd.service docker.service docker.socket
