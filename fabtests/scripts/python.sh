# shellcheck shell=bash
# The Python package. PYTHON_NUMPY and PYTHON_TORCH name interpreters that have pytest, and NumPy or PyTorch too.

export PYTHONDONTWRITEBYTECODE=1
unset FI_PROVIDER FI_PROVIDER_PATH

run_pytest() {
	"$1" -c "import pytest, $2" || skip "$1 lacks pytest or $2"
	make -s -C "$BUILDDIR" install-packageDATA install-packageLTLIBRARIES pythondir="$PWD" >/dev/null
	PYTHONPATH=$PWD "$1" -m pytest -q -p no:cacheprovider --tb=short "$SRCDIR/python/tests"
}

test_with_numpy() {
	run_pytest "${PYTHON_NUMPY:-python3}" numpy
}

test_with_pytorch() {
	run_pytest "${PYTHON_TORCH:-python3}" torch
}

# The build's own requirements come from the system's wheels. Speed is not tested here.
clean_env() {
	env -i PATH=/usr/bin:/bin CFLAGS='-O0 -g0' PIP_NO_INDEX=1 PIP_NO_CACHE_DIR=1 PIP_FIND_LINKS=/usr/share/python-wheels "$@"
}

copy_checkout() {
	compgen -G '/usr/share/python-wheels/wheel-*' || skip "it needs python3-venv and python3-wheel-whl"
	git clone -q "$SRCDIR" checkout || skip "it needs a checkout"
}

# install_fresh WHAT [VARIABLE=VALUE]...
install_fresh() {
	rm -rf venv
	clean_env python3 -m venv venv
	clean_env "${@:2}" venv/bin/pip install -q "$1"
	[ -e "$(echo venv/lib/*/site-packages/fi_shm/py.typed)" ]
}

test_pip_installs_it_in_four_ways() {
	copy_checkout
	(cd checkout && clean_env python3 -c 'from setuptools import build_meta; build_meta.build_sdist("..")' >/dev/null)
	clean_env python3 -m venv venv
	clean_env venv/bin/pip wheel -q ./checkout
	for source in ./checkout "git+file://$PWD/checkout" ./*.whl ./*.tar.gz; do
		install_fresh "$source"
		env -i venv/bin/python - <<-'END'
			import fi_shm
			with fi_shm.Listener() as listener, fi_shm.Client(listener.address) as client:
			    client.send(fi_shm.Segment(None, 8, lambda memory: memory.write(b"whole")))
			    assert listener.accept().recv()[:5] == b"whole"
		END
	done
	[ -z "$(git -C checkout status --porcelain)" ]
}

test_segments_need_no_libfabric() {
	copy_checkout
	install_fresh ./checkout PKG_CONFIG_LIBDIR=/nonexistent
	venv/bin/python -c 'import fi_shm; assert fi_shm.Segment(None, 8).created'
	fails 1 venv/bin/python -c 'import fi_shm.connection' 2>&1 | grep 'install libfabric.s headers'
}
