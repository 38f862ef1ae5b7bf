#!/bin/sh
# Installs the real programs and models, then tests them where nothing but loopback can be reached.
set -eu
cd "$(dirname "$0")/../.."
tests/live/install.sh
if ! unshare --map-root-user --net true 2>/dev/null; then
    echo "The live tests need a network namespace of their own: Linux, with \`unshare\` and \`ip\`." >&2
    exit 2
fi
PATH=$PATH:/usr/sbin:/sbin exec unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
    .tools/live/torch/bin/python -m pytest -m live -v -rP --show-capture=stdout tests/live "$@"
