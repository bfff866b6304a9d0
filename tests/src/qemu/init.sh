#!/bin/sh
# The guest's first process. It runs each command whose number arrives on the second serial port,
# and answers with its exit code. The initramfs has mounted the test's folder on /share.
# With systemd.sh beside it, it leaves the commands to a child and becomes systemd.
set -e
busybox=/early/busybox

# mount_host TAG FOLDER
mount_host() {
    $busybox mkdir -p "$2"
    $busybox mount -t 9p -o trans=virtio,msize=512000,cache=loose,ro "$1" "$2"
}

if [ -e /share/.harness/root.sh ] && [ -e /init ]; then
    mount_host modules /lib/modules
    exec $busybox sh /share/.harness/root.sh
fi

$busybox mkdir -p /proc /sys /dev /etc /lib /mnt /root /run /tmp /var /opt/bin
$busybox mount -t proc proc /proc
$busybox mount -t sysfs sysfs /sys
$busybox mount -t devtmpfs devtmpfs /dev
mount_host usr /usr
mount_host build /opt/build
mount_host modules /lib/modules
mount_host boot /boot

$busybox ln -s usr/bin usr/sbin usr/lib64 /
$busybox ln -s /usr/lib/x86_64-linux-gnu /usr/lib/udev /lib
$busybox ln -s /run /var/run
$busybox ln -s /proc/self/fd /dev/fd
$busybox ln -s /proc/self/mounts /etc/mtab
$busybox ln -s /opt/build/spdk-agent /opt/bin
# The host's awk is a link into its /etc.
$busybox ln -s $busybox /opt/bin/awk
echo 'root:x:0:0::/root:/bin/bash' >/etc/passwd
echo '127.0.0.1 localhost guest' >/etc/hosts
$busybox hostname guest
$busybox ip link set lo up

export HOME=/root PATH=/opt/bin:/usr/sbin:/usr/bin
cd /root

serve() {
    $busybox stty raw -echo <&3
    echo ready >&3
    while read -r number <&3; do
        command=/share/.harness/$number
        code=0
        /usr/bin/bash -e -o pipefail "$command.sh" </dev/null >"$command.out" 2>"$command.err" 3<&- ||
            code=$?
        echo "$code" >&3
    done
}

if [ -e /share/.harness/systemd.sh ]; then
    $busybox sh /share/.harness/systemd.sh
    serve 3<>/dev/ttyS1 &
    exec /lib/systemd/systemd --unit=basic.target
fi
serve 3<>/dev/ttyS1
