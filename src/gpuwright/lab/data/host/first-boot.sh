# Runs once, as root, when systemd is up.
set -e
for user in @@{user} @@{password_user}; do
  useradd --create-home --shell /bin/bash "$user"
  install -d -m 700 -o "$user" -g "$user" "/home/$user/.ssh"
  install -m 600 -o "$user" -g "$user" /etc/lab/authorized_keys "/home/$user/.ssh/"
done
chpasswd <<'END'
@@{password_user}:@@{password}
END
cat >/etc/sudoers.d/lab <<'END'
@@{user} ALL=(ALL:ALL) NOPASSWD: ALL
@@{password_user} ALL=(ALL:ALL) ALL
END
chmod 440 /etc/sudoers.d/lab
systemctl enable --quiet lab-reboot.service
if [ -d /etc/lab/driver ]; then
  dpkg --install /etc/lab/driver/*.deb
  systemctl start nvidia-devices.service
fi
