#!/usr/bin/bash
# Runs LVM or another tool, by the name of its link. While /run/killed exists, it kills the agent after
# each change that is not listed there yet, and the first formatting together with its LVM.
name=${0##*/}
if [[ $name == vdoformat && $1 != --version && -f /run/killed && $(</run/killed) != *vdoformat* ]]; then
    echo vdoformat >>/run/killed
    kill -KILL "$(</run/agent.pid)" "$(</run/wrapper.pid)" "$PPID"
    exit 1
fi
[[ $name != lvm ]] || echo $$ >/run/wrapper.pid
/opt/lvm/ld-linux-x86-64.so.2 --library-path /opt/lvm "/opt/lvm/$name" "$@" || exit
case $1 in
pvcreate | vgcreate | vgchange | lvcreate | lvremove | vgimportclone | lvrename | lvchange | pvscan | pvresize | lvextend)
    if [[ -f /run/killed && $(</run/killed) != *"$*"* ]]; then
        echo "$*" >>/run/killed
        kill -KILL "$PPID"
    fi
    ;;
esac
