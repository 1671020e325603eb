# Packs the files of the lab's .debs as RPMs with NVIDIA's names, signs them, and serves them in NVIDIA's layouts.
set -e
cd /srv
arch=$(uname -m)
cuda=www/rhel9/$(echo "$arch" | sed s/aarch64/sbsa/) toolkit=www/stable/rpm/$arch
mkdir -p "$cuda" "$toolkit" www/base

# pack FOLDER NAME VERSION HEADER DEB...
pack() {
  folder=$1 name=$2 version=$3 header=$4
  shift 4
  rm -rf tree control && mkdir tree control
  for one; do dpkg-deb --extract "$one" tree && dpkg-deb --control "$one" control; done
  {
    printf 'Name: %s\nVersion: %s\nRelease: 1\nSummary: Simulated\nLicense: none\nAutoReqProv: no\n%b\n' \
      "$name" "$version" "$header"
    printf '%%description\nSimulated\n%%install\ncp -a /srv/tree/. %%{buildroot}\n%%files\n'
    find tree -type f -printf '/%P\n'
    [ ! -e control/postinst ] || { echo '%post -p <lua>' && echo "os.execute([[$(cat control/postinst)]])"; }
  } >spec
  rpmbuild -bb --quiet --define '__os_install_post %{nil}' --define '_build_id_links none' \
    --define 'debug_package %{nil}' --define "_rpmdir /srv/$folder" spec >&2
}

pack www/base "kernel-devel-$(uname -r)" 1 '' debs/linux-headers-*
pack www/base dkms 3 ''
pack www/base python3-dnf-plugin-versionlock 4 ''
for deb in debs/nvidia-smi_*; do
  v=$(dpkg-deb --field "$deb" Version | cut -d- -f1)
  pack "$cuda" kmod-nvidia-open-dkms "$v" 'Epoch: 3\nRequires: dkms\nConflicts: kmod-nvidia-latest-dkms' debs/nvidia-kernel-dkms_"$v"*
  pack "$cuda" kmod-nvidia-latest-dkms "$v" 'Epoch: 3\nRequires: dkms\nConflicts: kmod-nvidia-open-dkms' debs/nvidia-kernel-dkms_"$v"*
  pack "$cuda" libnvidia-ml "$v" 'Epoch: 3' debs/libnvidia-ml1_"$v"*
  pack "$cuda" nvidia-driver-cuda "$v" "Epoch: 3\nRequires: libnvidia-ml = 3:$v" "$deb" debs/libcuda1_"$v"*
  pack "$cuda" nvidia-persistenced "$v" 'Epoch: 3' debs/nvidia-persistenced_"$v"*
done
for deb in debs/*container* debs/nvidia-docker2*; do
  pack "$toolkit" "$(dpkg-deb --field "$deb" Package)" "$(dpkg-deb --field "$deb" Version | cut -d- -f1)" '' "$deb"
done

gpg --batch --pinentry-mode=loopback --passphrase= --quick-generate-key packages@lab.test rsa2048 sign never
fingerprint=$(gpg --with-colons --list-keys | awk -F: '$1 == "fpr" { print $10 }')
gpg --armor --export | tee www/gpgkey >"$cuda/$(echo "$fingerprint" | cut -c33-).pub"
rpmsign --define '_gpg_name packages@lab.test' --define '__gpg /usr/bin/gpg' --addsign "$cuda"/*/*.rpm >&2
for folder in "$cuda" "$toolkit" www/base; do createrepo_c --quiet "$folder"; done
gpg --armor --detach-sign "$toolkit/repodata/repomd.xml"

mkdir -p /etc/yum.repos.d /etc/dnf/vars /etc/dnf/plugins
# Debian brings this plugin, which RHEL does not, and it adds a repository without a key.
printf '[main]\nenabled=0\n' >/etc/dnf/plugins/local.conf
echo 9 >/etc/dnf/vars/releasever
printf '[base]\nname=base\nbaseurl=file:///srv/www/base\ngpgcheck=0\n' >/etc/yum.repos.d/base.repo
printf '[main]\nenabled=1\nlocklist=/etc/dnf/plugins/versionlock.list\n' >/etc/dnf/plugins/versionlock.conf
: >/etc/dnf/plugins/versionlock.list
rm /etc/os-release
printf 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.6"\n' >/etc/os-release
printf '[Service]\nExecStart=/usr/bin/python3 -m http.server -b 127.0.0.1 -d /srv/www 8081\n' >/etc/systemd/system/www.service
systemctl add-wants multi-user.target www.service >&2
systemctl start www.service
echo "$fingerprint"
