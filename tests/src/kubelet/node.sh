#!/bin/sh
# Process 1 of a test's node, in mount, PID, UTS, IPC and cgroup namespaces of its own.
# It works in the node's folder. Its arguments are the kubelet's command line.
set -eu

# Whatever the kubelet, containerd or a pod's host path writes to these is lost with the node.
for folder in etc usr var; do
    mkdir -p "layers/$folder" "layers/$folder.work"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$PWD/layers/$folder,workdir=$PWD/layers/$folder.work" none "/$folder"
done
for folder in /run /var/lib /var/log; do
    mount -t tmpfs none "$folder"
done

# A privileged pod gets the node's /dev, so that has none of the machine's drives.
mkdir dev
mount -t tmpfs none dev
for node in null zero full random urandom tty kmsg; do
    touch "dev/$node"
    mount --bind "/dev/$node" "dev/$node"
done
mkdir dev/pts dev/shm dev/mqueue
mount -t devpts -o newinstance,ptmxmode=0666 none dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
mount --no-mtab --move dev /dev

# Nor can a pod reach the machine's drivers or hugepages through the node's /sys.
umount --recursive --lazy /sys
mount -t sysfs -o ro none /sys
if [ -s hierarchies ]; then
    mount -t tmpfs none /sys/fs/cgroup
    while read -r type point options; do
        mkdir -p "$point"
        mount -t "$type" -o "$options" none "$point"
    done <hierarchies
else
    # With cgroup v2 alone, a group that hands controllers down may have no processes.
    mount -t cgroup2 none /sys/fs/cgroup
    mkdir /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    sed 's/[^ ][^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The kubelet sets these for the whole machine, unless it finds them set.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    file=/run/sysctl-$(basename "${setting%=*}")
    echo "${setting#*=}" >"$file"
    mount --bind "$file" "/proc/sys/${setting%=*}"
done

mount --make-rshared /
containerd --config containerd.toml &
until ctr --address containerd.sock --connect-timeout 1s version >/dev/null 2>&1; do
    sleep 0.1
done
"$@" &
# As process 1, the shell also reaps the orphans of containerd's shims.
wait $!
