#!/bin/sh
# Installs what tests/host needs, which then runs with no way out to the network.
set -eu
cd "$(dirname "$0")/../.."
packages="apache2-utils busybox-static catatonit containernetworking-plugins iproute2 iptables nftables podman python3 runc"
# Debian's package would displace a Docker from another source.
command -v dockerd >/dev/null || packages="$packages docker.io"
if [ "$(dpkg-query -W -f '${Status}\n' $packages 2>&1 | sort -u)" != "install ok installed" ]; then
    apt-get update -qq || true # One source that is out of reach need not be Debian's.
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $packages
fi
# Takes one program from a package which, if it were installed, would start a server.
extract() {
    [ ! -x ".venv/bin/$1" ] || return 0
    scratch=$(mktemp -d)
    (cd "$scratch" && apt-get download -qq "$2" && dpkg-deb -x ./*.deb .)
    mv "$scratch/usr/bin/$1" .venv/bin/
    rm -r "$scratch"
}
extract promtool prometheus
extract docker-registry docker-registry
.venv/bin/python -c 'from tests.host.session_manager import *; plugin_directory()'
.venv/bin/python -c 'from moorage_stack.software import *; redis(), java(), kafka()'
