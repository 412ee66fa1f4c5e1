# shellcheck shell=bash
# Running a command under a provider that sits on shm.

# use_core PREFIX: later commands get that libfabric, and freed memory is painted over.
use_core() {
	[ -e "$1/lib/libfabric.so.1" ] || skip "the prefix of a libfabric with efa and lnx is not set"
	core=$1/lib/libfabric.so.1
	export MALLOC_PERTURB_=165
}

under_lnx() {
	env -u FI_PROVIDER LD_PRELOAD="$core" FI_LNX_PROV_LINKS=shm TEST_OWNER=lnx "$@"
}

under_efa() {
	if [ ! -d sys ]; then
		cc -O1 -shared -fPIC "$SRCDIR/fabtests/owners/efa_stand_in.c" -o stand_in.so
		mkdir -p sys/efa_0 sys/class/infiniband_verbs sys/0000:00:01.0 sys/efa
		echo 6 >sys/class/infiniband_verbs/abi_version
		ln -s ../0000:00:01.0 sys/efa_0/device
		ln -s ../efa sys/0000:00:01.0/driver
	fi
	env SYSFS_PATH="$PWD/sys" LD_PRELOAD="$PWD/stand_in.so $core" FI_PROVIDER=efa TEST_OWNER=efa "$@"
}
