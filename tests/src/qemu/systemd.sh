#!/bin/sh
# Prepares the guest for systemd and dpkg. Only init.sh runs it, inside the guest.
set -e
busybox=/early/busybox

# What a package installs stays in the guest's memory.
$busybox mkdir -p /overlay/upper /overlay/work
modprobe overlay
$busybox mount -t overlay -o lowerdir=/usr,upperdir=/overlay/upper,workdir=/overlay/work usr /usr
$busybox rm /opt/bin/spdk-agent
$busybox mkdir -p /var/lib/dpkg /var/log /var/tmp
echo 'root:x:0:' >/etc/group

# The units and generators of whatever the host has installed must not run here.
cd /usr/lib/systemd
$busybox mkdir /overlay/units /overlay/generators
for unit in sysinit basic multi-user sockets shutdown network-online; do
    $busybox cp system/$unit.target /overlay/units
done
$busybox cp system/systemd-journald.service system/systemd-journald.socket /overlay/units
$busybox mkdir /overlay/units/sysinit.target.wants
$busybox ln -s ../systemd-journald.service /overlay/units/sysinit.target.wants
$busybox mount --bind /overlay/units system
$busybox mount --bind /overlay/generators system-generators
$busybox ln -s /usr/lib/systemd /lib

# Without an id, systemd takes this for a first boot and enables every unit.
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
$busybox mkdir -p /etc/systemd/system
printf '[Journal]\nForwardToConsole=yes\n' >/etc/systemd/journald.conf
