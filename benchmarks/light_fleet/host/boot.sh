#!/bin/sh
# Process 1 of a light host. It starts in the host's own folder, and in namespaces of its own.
set -e
hostname "$1"
ip link set lo up
ip link set eth0 up
ip address replace "$2" dev eth0
mount -t overlay -o lowerdir=../../common:../../debian,upperdir=disk,workdir=work overlay root
mount -t proc proc root/proc
mount --bind -o ro root/proc/sys root/proc/sys
mount -t sysfs -o ro sysfs root/sys
mount -t tmpfs -o mode=755 tmpfs root/run
mount -t tmpfs -o mode=755 tmpfs root/dev
cp -a /dev/null /dev/zero /dev/urandom /dev/tty root/dev
mkdir root/dev/pts root/run/sshd
mount -t devpts -o newinstance,ptmxmode=0666 devpts root/dev/pts
ln -s pts/ptmx root/dev/ptmx
exec chroot root tini -- sh -ec '
  /usr/lib/nvidia-simulated/make-nodes

  # A copy of Python under the name dockerd. Once it runs, the name leads to the real one, for --validate.
  mkfifo /run/ready
  /usr/local/sbin/dockerd -I -S /usr/local/lib/dockerd.py >/run/ready &
  echo $! >/run/docker.pid
  read -r _ </run/ready
  rm /usr/local/sbin/dockerd
  ln -s "$(PATH=/usr/sbin:/usr/bin command -v dockerd)" /usr/local/sbin/dockerd
  echo 0::/system.slice/docker.service >/run/docker.cgroup
  mount --bind /run/docker.cgroup /proc/$!/cgroup

  exec /usr/sbin/sshd -D -o LogLevel=VERBOSE -E /var/log/sshd.log'
