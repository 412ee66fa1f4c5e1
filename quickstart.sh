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

# step TITLE COMMAND...: shows the command's output only if it fails.
step() {
	local start=$SECONDS output
	printf '%s... ' "$1"
	if ! output=$("${@:2}" 2>&1); then
		printf 'failed:\n%s\n' "$output"
		exit 1
	fi
	echo "done in $((SECONDS - start)) s"
}

# Each is a command, with its package under apt and under dnf.
missing=()
field=2
! command -v dnf >/dev/null || command -v apt-get >/dev/null || field=3
need() {
	missing+=("$(cut -d: -f$field <<<"$1")")
}
for tool in cc:gcc:gcc c++:g++:gcc-c++ make:make:make autoreconf:autoconf:autoconf automake:automake:automake \
	libtoolize:libtool:libtool pkg-config:pkg-config:pkgconf-pkg-config python3:python3:python3 \
	fi_pingpong:libfabric-bin:libfabric; do
	command -v "${tool%%:*}" >/dev/null || need "$tool"
done
pkg-config --exists python3 2>/dev/null || need :python3-dev:python3-devel
[ -e /usr/include/stdio.h ] || need :libc6-dev:glibc-devel
pkg-config --exists 'libfabric >= 1.17' 2>/dev/null || need :libfabric-dev:libfabric-devel

if [ ${#missing[@]} -gt 0 ]; then
	manager=apt-get
	[ $field -eq 2 ] || manager=dnf
	as_root=()
	[ "$(id -u)" -eq 0 ] || as_root=(sudo -n)
	if ! "${as_root[@]}" $manager --version >/dev/null 2>&1; then
		echo "Install these packages (by $manager's names), then run this again: ${missing[*]}" >&2
		exit 1
	fi
	[ $manager = dnf ] || step "Updating the package lists" "${as_root[@]}" apt-get update -qq
	step "Installing ${missing[*]}" "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive $manager install -q -y "${missing[@]}"
fi

[ -x configure ] || step "Generating configure" ./autogen.sh
# A tree that has been configured in place cannot be built from elsewhere.
if [ ! -e config.status ]; then
	mkdir -p build
	cd build
fi
[ -e Makefile ] || step Configuring ../configure -q
step "Building the provider and its tests" make -s -j"$(nproc)" test-programs
if [ "${goal,,}" = check ]; then
	exec make -s check
fi

export FI_PROVIDER=shm FI_PROVIDER_PATH=$PWD/prov/.libs
fabtests/bin/pingpong -I 500 -B $$ &
fabtests/bin/pingpong -I 500 -P $$ 127.0.0.1
wait $!
echo "To use this build: export FI_PROVIDER=shm FI_PROVIDER_PATH=$FI_PROVIDER_PATH"
