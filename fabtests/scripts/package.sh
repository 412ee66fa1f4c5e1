# shellcheck shell=bash
# Installing, as users do. These cases need root, and change the system only in a mount namespace.

test_a_tarball_installs_for_an_ordinary_user() {
	[ "$(id -u)" -eq 0 ] || skip "it needs root"
	make -s -C "$BUILDDIR" dist
	tar -xf "$BUILDDIR"/libfabric-shm-*.tar.gz --strip-components=1
	chown -R nobody .
	# shellcheck disable=SC2016
	setpriv --reuid=nobody --regid=nogroup --clear-groups env -i PATH=/usr/bin:/bin sh -ec '
		./configure -q --prefix="$PWD/prefix" CC=clang --enable-werror && make -s -j2 install
		prefix=$PWD/prefix && cd / && "$prefix/bin/fi_shm" run -- "$prefix/bin/fi_shm" doctor'
}

test_the_debian_package_takes_over_and_gives_back() {
	[ "$(id -u)" -eq 0 ] || skip "it needs root"
	make -s -C "$BUILDDIR" deb
	# shellcheck disable=SC2016
	env -u FI_PROVIDER_PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin unshare -m sh -exc '
		mkdir layers && mount -t tmpfs tmpfs layers
		for dir in usr var etc; do
			mkdir layers/$dir layers/$dir.work
			mount -t overlay overlay -o lowerdir=/$dir,upperdir=$PWD/layers/$dir,workdir=$PWD/layers/$dir.work /$dir
		done
		dpkg -i "$BUILDDIR"/libfabric-shm_*.deb
		fi_info -p shm | grep "version: 100[0-9]\."
		fi_shm doctor
		dpkg -r libfabric-shm
		fi_info -p shm | grep "version: [12][0-9][0-9]\."'
}
