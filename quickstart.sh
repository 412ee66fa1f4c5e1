#!/usr/bin/env bash
# Installs what is missing, builds in build/, and shows a ping-pong over the provider.
# With "check" it runs the tests instead.
set -euo pipefail
cd "$(dirname "$0")"

goal=${1:-pingpong}
if [ $# -gt 1 ] || { [ "${goal,,}" != check ] && [ "$goal" != pingpong ]; }; then
	echo "Usage: $0 [check]" >&2
	exit 2
fi

missing=()
for need in cc:gcc c++:g++ make:make autoreconf:autoconf automake:automake libtoolize:libtool \
	pkg-config:pkg-config python3:python3 fi_pingpong:libfabric-bin; do
	command -v "${need%:*}" >/dev/null || missing+=("${need#*:}")
done
[ -e /usr/include/stdio.h ] || missing+=(libc6-dev)
pkg-config --exists 'libfabric >= 1.17' 2>/dev/null || missing+=(libfabric-dev)

if [ ${#missing[@]} -gt 0 ]; then
	as_root=()
	[ "$(id -u)" -eq 0 ] || as_root=(sudo -n)
	if ! "${as_root[@]}" apt-get --version >/dev/null 2>&1; then
		echo "Install these packages (Debian's names), then run this again: ${missing[*]}" >&2
		exit 1
	fi
	"${as_root[@]}" apt-get update -qq
	"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y "${missing[@]}"
fi

[ -x configure ] || ./autogen.sh
# A tree that has been configured in place cannot be built from elsewhere.
if [ ! -e config.status ]; then
	mkdir -p build
	cd build
fi
[ -e Makefile ] || ../configure -q
make -s -j"$(nproc)" test-programs
if [ "${goal,,}" = check ]; then
	exec make -s check
fi

export FI_PROVIDER=shm FI_PROVIDER_PATH=$PWD/prov/.libs
fabtests/bin/pingpong -I 500 -B $$ &
fabtests/bin/pingpong -I 500 -P $$ 127.0.0.1
wait $!
echo "To use this build: export FI_PROVIDER=shm FI_PROVIDER_PATH=$FI_PROVIDER_PATH"
