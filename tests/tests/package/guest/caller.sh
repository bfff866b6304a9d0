#!/usr/bin/env bash
# Calls without pause until /run/caller.stop appears, and prints each call's fate.
# Usage: caller.sh PORT REQUEST_FILE
request=$(<"$2")
trap '' PIPE

until [[ -e /run/caller.stop ]]; do
    if ! exec 4<>"/dev/tcp/127.0.0.1/$1"; then
        echo refused
        continue
    fi
    printf %s "$request" >&4
    mapfile reply <&4
    exec 4<&-
    if [[ ${reply[*]} == *'"result"'* ]]; then echo answered; else echo dropped; fi
done
echo stopped
