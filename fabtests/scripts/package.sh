# shellcheck shell=bash
# Installing, as users do. These cases need root, and change the system only in a mount namespace.
# A package's speed is not tested here, so each is built without optimisation.

# use_installed PREFIX: through its modulefile, and from CMake.
use_installed() {
	cat >CMakeLists.txt <<-END
		cmake_minimum_required(VERSION 3.10)
		project(visits C)
		find_package(fi_shm 0.1 REQUIRED)
		add_executable(visits "$SRCDIR/examples/visits.c")
		target_link_libraries(visits fi_shm::fi_shm)
	END
	# shellcheck disable=SC2016
	env -i PATH=/usr/bin:/bin PREFIX="$1" bash -ec '. /etc/profile.d/modules.sh
		module use "$PREFIX/share/modulefiles" && module load libfabric-shm
		FI_PROVIDER=shm fi_shm doctor
		grep -q libfi_shm_mpi /proc/self/maps
		cmake -B cmake . && cmake --build cmake
		cmake/visits visits.$$ && fi_shm rm visits.$$'
}

test_a_tarball_installs_for_an_ordinary_user_and_may_be_moved() {
	[ "$(id -u)" -eq 0 ] || skip "it needs root"
	make -s -C "$BUILDDIR" dist
	tar -xf "$BUILDDIR"/libfabric-shm-*.tar.gz --strip-components=1
	chown -R nobody .
	# shellcheck disable=SC2016
	setpriv --reuid=nobody --regid=nogroup --clear-groups env -i PATH=/usr/bin:/bin sh -ec '
		./configure -q --prefix="$PWD/unused" CC=clang CFLAGS=-Wno-frame-larger-than --enable-werror && make -s -j2
		./configure -q --prefix="$PWD/first" CC=clang CFLAGS=-Wno-frame-larger-than --enable-werror && make -s install
		mv first moved && moved/bin/fi_shm run -- moved/bin/fi_shm doctor
		make -s install && make -s uninstall && [ -z "$(find first ! -type d)" ]'
	use_installed "$PWD/moved"
}

# on_overlays SCRIPT: runs it where the system's files may be changed.
on_overlays() {
	# shellcheck disable=SC2016
	env -u FI_PROVIDER_PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin unshare -m sh -exc '
		mkdir layers && mount -t tmpfs tmpfs layers
		for dir in usr var etc; do
			mkdir layers/$dir layers/$dir.work
			mount -t overlay overlay -o lowerdir=/$dir,upperdir=$PWD/layers/$dir,workdir=$PWD/layers/$dir.work /$dir
		done
		eval "$1"' sh "$1"
}

test_the_debian_package_takes_over_and_gives_back() {
	[ "$(id -u)" -eq 0 ] || skip "it needs root"
	DEB_BUILD_OPTIONS='noopt nostrip parallel=2' make -s -C "$BUILDDIR" deb
	# shellcheck disable=SC2016
	on_overlays 'dpkg -i "$BUILDDIR"/libfabric-shm_*.deb
		fi_info -p shm | grep "version: 100[0-9]\."
		fi_shm doctor
		python3 -B -c "import fi_shm; a, b = fi_shm.Pipe(); a.send(fi_shm.Segment(None, 8)); assert b.recv().size == 8"
		dpkg -r libfabric-shm
		fi_info -p shm | grep "version: [12][0-9][0-9]\."'
}

# Where rpm is not the system's own, it knows of no installed package.
test_the_rpm_installs_and_is_removed() {
	[ "$(id -u)" -eq 0 ] || skip "it needs root"
	command -v rpmbuild || skip "rpm is not installed"
	make -s -C "$BUILDDIR" rpm RPMFLAGS="--nodeps -D 'optflags -O0'"
	# shellcheck disable=SC2016
	on_overlays 'rpm="rpm --dbpath $PWD/db --nodeps"
		$rpm -i "$BUILDDIR"/libfabric-shm-[0-9]*.rpm
		fi_shm run -- fi_shm doctor
		$rpm -e libfabric-shm
		[ ! -e /usr/bin/fi_shm ]'
}
