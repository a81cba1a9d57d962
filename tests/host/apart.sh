#!/bin/sh
# Runs a command with a network of its own that has only loopback, so that the routes, rules and
# settings which it makes are not the machine's. Under cgroup v1 it sees its own groups as the roots.
set -eu
if [ "${MOORAGE_TEST_HOST:-}" != entering ]; then
    [ -e /sys/fs/cgroup/cgroup.controllers ] || v1=--cgroup
    MOORAGE_TEST_HOST=entering exec unshare --net --mount ${v1:-} "$0" "$@"
fi
ip link set lo up
mkdir -p /run/netns
mount -t tmpfs tmpfs /run/netns
grep -E '^\S+ /sys/fs/cgroup/\S+ cgroup2? ' /proc/mounts | while read -r _ point kind options _; do
    umount "$point"
    mount -t "$kind" -o "$options" cgroup "$point"
done
MOORAGE_TEST_HOST=apart exec "$@"
