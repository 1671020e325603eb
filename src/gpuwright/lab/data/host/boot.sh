#!/bin/sh
# Process 1 of a lab host: does what firmware and a network would have done, then becomes systemd.
set -e
ip link set lo up
ip link set eth0 up
ip address add @@{address}/24 dev eth0
ip route add default via @@{router}
ip -batch /etc/lab/routes
echo 1 >/proc/sys/net/ipv4/ip_forward

# The kernel is shared, so only the settings that belong to this network namespace stay writable.
mount --bind /proc/sys/net /proc/sys/net
mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys

# The kubelet does not start unless it reads these values.
for setting in vm/overcommit_memory=1 kernel/panic=10 kernel/panic_on_oops=1; do
  name=${setting%=*}
  echo "${setting#*=}" >"/etc/lab/${name#*/}"
  mount --bind "/etc/lab/${name#*/}" "/proc/sys/$name"
done

# A boot id and a PCI bus of its own. With /etc/lab/nouveau, that driver takes the cards unless it is barred.
cat /proc/sys/kernel/random/uuid >/etc/lab/boot_id
mount --bind /etc/lab/boot_id /proc/sys/kernel/random/boot_id
mkdir -p /etc/lab/pci
rm -f /etc/lab/pci/*/driver
if [ -e /etc/lab/nouveau ] && ! grep -qs '^blacklist nouveau' /etc/lab/initramfs; then
  for card in /etc/lab/pci/*; do ln -s ../../drivers/nouveau "$card/driver"; done
fi
[ -d /sys/bus/pci/devices ] || { mount -t tmpfs tmpfs /sys/bus && mkdir -p /sys/bus/pci/devices; }
mount --bind /etc/lab/pci /sys/bus/pci/devices

ln -s null /dev/kmsg
mount --make-rshared /

[ -e /sys/fs/cgroup/cgroup.controllers ] ||
  set -- SYSTEMD_CGROUP_ENABLE_LEGACY_FORCE=1 systemd.unified_cgroup_hierarchy=0
exec /sbin/init "$@"
