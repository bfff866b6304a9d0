#!/bin/sh
# Moves to the root disk, and runs init.sh again there. Only init.sh runs it, inside the guest.
set -e
busybox=/early/busybox

$busybox mkdir -p /dev /disk
$busybox mount -t devtmpfs devtmpfs /dev
$busybox modprobe -a virtio_blk crc32c_generic ext4
$busybox mount -t ext4 -o noatime /dev/vda /disk
$busybox umount /dev /lib/modules

$busybox mkdir /disk/early /disk/share
$busybox cp $busybox /disk/early
$busybox mount -o move /share /disk/share
exec $busybox switch_root /disk $busybox sh /share/.harness/init.sh
