ACLOCAL_AMFLAGS = -I build-aux/m4
AM_MAKEFLAGS = --no-print-directory

# An ops table dictates its functions' parameters, used or not.
WARNINGS = -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wundef \
	-Wcast-qual -Wwrite-strings -Wformat=2 -Wvla -Wpointer-arith -Wno-unused-parameter \
	-Wno-missing-field-initializers
AM_CPPFLAGS = -D_GNU_SOURCE -I$(srcdir)/include -I$(srcdir)/prov $(FABRIC_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(MODE_FLAGS)
# Vectorised copies of small structures read back what was just stored in narrower pieces, and such
# a load waits for every earlier store, those to a lane included.
HIDDEN_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -fno-tree-slp-vectorize -fno-tree-vectorize $(LTO_FLAGS) $(FRAME_LIMIT)

# The sources of prov/ are listed from the bottom layer up. A file includes and calls only those
# before it, which `make lint` checks. These are what the plugin, the library and the command share.
noinst_LTLIBRARIES = prov/libbase.la prov/libutil.la prov/libprovider.la
prov_libbase_la_CFLAGS = $(HIDDEN_CFLAGS)
prov_libbase_la_SOURCES = \
	prov/base/compiler.h \
	prov/base/bytes.c prov/base/bytes.h \
	prov/base/hash.h \
	prov/base/list.h \
	prov/base/text.c prov/base/text.h \
	prov/os/clock.h \
	prov/os/process.c prov/os/process.h \
	prov/os/cpu.c prov/os/cpu.h \
	prov/os/memory.c prov/os/memory.h \
	prov/os/backing.c prov/os/backing.h \
	prov/os/wake.c prov/os/wake.h \
	prov/segment/segment.h prov/segment/file.h \
	prov/segment/lock.c \
	prov/segment/file.c \
	prov/segment/sweep.c \
	prov/segment/open.c \
	prov/wire/header.h \
	prov/wire/record.h \
	prov/wire/ticket.h \
	prov/wire/chunks.h \
	prov/wire/av.h \
	prov/wire/port.c prov/wire/port.h \
	prov/wire/mr.h \
	prov/wire/lane.c prov/wire/lane.h

prov_libutil_la_CFLAGS = $(HIDDEN_CFLAGS)
prov_libutil_la_SOURCES = \
	prov/util/abi.h \
	prov/util/core.c prov/util/core.h \
	prov/util/container.c prov/util/container.h \
	prov/util/lock.c prov/util/lock.h \
	prov/util/atomic.c prov/util/atomic.h \
	prov/util/info.c prov/util/info.h \
	prov/util/domain.h \
	prov/util/source.c prov/util/source.h \
	prov/util/wait.c prov/util/wait.h \
	prov/util/cntr.c prov/util/cntr.h \
	prov/util/cq.c prov/util/cq.h \
	prov/util/eq.c prov/util/eq.h \
	prov/util/sets.c \
	prov/util/match.c prov/util/match.h

prov_libprovider_la_CFLAGS = $(HIDDEN_CFLAGS)
prov_libprovider_la_LIBADD = prov/libutil.la prov/libbase.la
prov_libprovider_la_SOURCES = \
	prov/hmem/cuda_driver.c prov/hmem/cuda_driver.h \
	prov/hmem/hmem.h \
	prov/hmem/cuda.c \
	prov/hmem/hmem.c \
	prov/hmem/mappings.c prov/hmem/mappings.h \
	prov/shm/core/env.c prov/shm/core/env.h \
	prov/shm/core/files.c prov/shm/core/files.h \
	prov/shm/core/roster.c prov/shm/core/roster.h \
	prov/shm/core/maps.c prov/shm/core/maps.h \
	prov/shm/core/addr.c prov/shm/core/addr.h \
	prov/shm/core/domain.c prov/shm/core/domain.h \
	prov/shm/core/av.c prov/shm/core/av.h \
	prov/shm/core/request.h \
	prov/shm/core/copy_mode.c prov/shm/core/copy_mode.h \
	prov/shm/core/iface.h \
	prov/shm/core/mr.c prov/shm/core/mr.h \
	prov/shm/core/peer.c prov/shm/core/peer.h \
	prov/shm/core/op.c prov/shm/core/op.h \
	prov/shm/core/comp.c prov/shm/core/comp.h \
	prov/shm/transport/shuttle.c prov/shm/transport/shuttle.h \
	prov/shm/transport/lane_io.c prov/shm/transport/lane_io.h \
	prov/shm/transport/remote.c prov/shm/transport/remote.h \
	prov/shm/transport/copy.c prov/shm/transport/copy.h \
	prov/shm/proto/protocols.h \
	prov/shm/proto/reply.c \
	prov/shm/proto/message.h \
	prov/shm/proto/match.c \
	prov/shm/proto/message.c \
	prov/shm/proto/access.c prov/shm/proto/access.h \
	prov/shm/proto/eager.c prov/shm/proto/eager.h \
	prov/shm/proto/sar.c \
	prov/shm/proto/shuttle.c \
	prov/shm/proto/rndv.c \
	prov/shm/proto/am.c \
	prov/shm/proto/stream.c \
	prov/shm/proto/window.c \
	prov/shm/proto/zcopy.c \
	prov/shm/proto/choose.c \
	prov/shm/proto/session.c prov/shm/proto/session.h \
	prov/shm/proto/peers.c \
	prov/shm/proto/post.h \
	prov/shm/proto/recv_post.c \
	prov/shm/proto/post.c \
	prov/shm/proto/cm.c prov/shm/proto/cm.h \
	prov/shm/progress/progress.h \
	prov/shm/progress/inbound.c \
	prov/shm/progress/progress.c \
	prov/shm/progress/timer.c \
	prov/shm/api/handle.h \
	prov/shm/api/ep.h \
	prov/shm/api/bind.c \
	prov/shm/api/info.c \
	prov/shm/api/thread.c \
	prov/shm/api/mr.c \
	prov/shm/api/ep.c \
	prov/shm/api/submit.c prov/shm/api/submit.h \
	prov/shm/api/msg.c \
	prov/shm/api/rma.c \
	prov/shm/api/atomic.c \
	prov/shm/api/options.c \
	prov/shm/api/cm.c \
	prov/shm/api/endpoint.c \
	prov/shm/api/srx.c \
	prov/shm/api/av.c \
	prov/shm/api/sep.c \
	prov/shm/api/domain.c \
	prov/shm/api/pep.c \
	prov/shm/api/fabric.c

plugindir = $(libdir)/libfabric
plugin_LTLIBRARIES = prov/libshm-fi.la prov/libfi_shm_mpi.la
prov_libshm_fi_la_CFLAGS = $(HIDDEN_CFLAGS)
prov_libshm_fi_la_LIBADD = prov/libprovider.la
# The core unloads plugins at exit, while a program's threads may still be polling. Binding a symbol
# late would take 3 KiB of a poll's stack.
prov_libshm_fi_la_LDFLAGS = -module -avoid-version -Wl,-z,nodelete -Wl,-z,now \
	-Wl,--version-script=$(srcdir)/prov/shm/plugin.map
prov_libshm_fi_la_SOURCES = \
	prov/shm/api/plugin.c

# It is built beside the plugin, as it is installed. Any program may have it preloaded, so it brings
# no sanitizer along.
prov_libfi_shm_mpi_la_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -fno-sanitize=all $(LTO_FLAGS)
prov_libfi_shm_mpi_la_LDFLAGS = -module -avoid-version -Wl,-z,now
prov_libfi_shm_mpi_la_SOURCES = $(prov_libbase_la_SOURCES) \
	mpi/calls.c mpi/calls.h \
	mpi/job.c mpi/job.h \
	mpi/lnx.c mpi/lnx.h \
	mpi/mpich.h mpi/window.h \
	mpi/window.c \
	mpi/epoch.c \
	mpi/access.c \
	mpi/mpich_graph.c \
	mpi/mpich.c \
	mpi/ompi.h \
	mpi/ompi_bsend.c \
	mpi/ompi_lnx.c \
	mpi/ompi_mrecv.c \
	mpi/ompi_window.c \
	mpi/ompi.c \
	mpi/start.c

lib_LTLIBRARIES = prov/libfi_shm.la
prov_libfi_shm_la_SOURCES = prov/segment/library.c prov/segment/library.h
prov_libfi_shm_la_LIBADD = prov/libbase.la
prov_libfi_shm_la_LDFLAGS = -version-info 2:0:1 \
	-Wl,--version-script=$(srcdir)/prov/segment/libfi_shm.map
fi_shmincludedir = $(includedir)/fi_shm
fi_shminclude_HEADERS = include/fi_shm/segment.h include/fi_shm/segment.hpp

# setup.py builds the same package for pip.
pythondir = $(prefix)/lib/python3/dist-packages
PYTHON_FILES = $(addprefix python/fi_shm/,__init__.py _array.py _layout.py _link.py _meeting.py _opening.py _pickling.py \
	_pipe.py _segment.pyi _tensor.py _transport.pyi _waiting.py aio.py connection.py py.typed segment.py)
if WITH_PYTHON
packagedir = $(pythondir)/fi_shm
package_DATA = $(PYTHON_FILES)
package_LTLIBRARIES = python/_segment.abi3.la python/_transport.abi3.la
endif
EXTENSION_CFLAGS = $(HIDDEN_CFLAGS) -Wno-frame-larger-than $(PYTHON_CFLAGS:-I%=-isystem %)
EXTENSION_LDFLAGS = -module -avoid-version -Wl,-z,now
python__segment_abi3_la_CFLAGS = $(EXTENSION_CFLAGS)
python__segment_abi3_la_LDFLAGS = $(EXTENSION_LDFLAGS)
python__segment_abi3_la_LIBADD = prov/libbase.la
python__segment_abi3_la_SOURCES = prov/segment/library.c python/native/module.h python/native/segment.c
python__transport_abi3_la_CFLAGS = $(EXTENSION_CFLAGS)
python__transport_abi3_la_LDFLAGS = $(EXTENSION_LDFLAGS)
python__transport_abi3_la_LIBADD = prov/libprovider.la
python__transport_abi3_la_SOURCES = \
	python/native/core.c python/native/core.h \
	python/native/endpoint.c python/native/endpoint.h \
	python/native/message.c python/native/message.h \
	python/native/transport.c

# Installed files name each other by relative paths, so that the tree may be moved.
relative = $(shell realpath -ms --relative-to='$(1)' '$(2)')
pkgconfig_DATA = packaging/fi_shm.pc
cmakedir = $(libdir)/cmake/fi_shm
cmake_DATA = packaging/fi_shm-config.cmake packaging/fi_shm-config-version.cmake
moduledir = $(datadir)/modulefiles
module_DATA = packaging/libfabric-shm
packaging/fi_shm.pc: home = $(pkgconfigdir)
$(cmake_DATA): home = $(cmakedir)
packaging/libfabric-shm: home = $(moduledir)
packaging/%: packaging/%.in Makefile
	$(AM_V_GEN)$(MKDIR_P) packaging && sed -e 's|[@]VERSION@|$(VERSION)|' \
		$(foreach dir,prefix bindir libdir includedir mandir pythondir,-e 's|[@]$(dir)@|$(call relative,$(home),$($(dir)))|') \
		$< >$@

# Each call of the library has a page that leads to the library's.
SEG_CALLS = $(shell grep -o 'fi_shm_seg_[a-z_]*' $(srcdir)/prov/segment/libfi_shm.map)
install-data-hook:
	for call in $(SEG_CALLS); do echo '.so man3/fi_shm_seg.3' >'$(DESTDIR)$(man3dir)'/$$call.3 && \
		chmod 644 '$(DESTDIR)$(man3dir)'/$$call.3 || exit; done
	rm -f $(plugin_LTLIBRARIES:prov/%='$(DESTDIR)$(plugindir)/%') $(package_LTLIBRARIES:python/%='$(DESTDIR)$(packagedir)/%')
install-exec-hook:
	rm -f '$(DESTDIR)$(libdir)/libfi_shm.la'
uninstall-hook:
	rm -f $(SEG_CALLS:%='$(DESTDIR)$(man3dir)/%.3')
	rm -f $(plugin_LTLIBRARIES:prov/%.la='$(DESTDIR)$(plugindir)/%.so') '$(DESTDIR)$(libdir)'/libfi_shm.so*
	rm -rf $(package_LTLIBRARIES:python/%.la='$(DESTDIR)$(packagedir)/%.so') '$(DESTDIR)$(pythondir)/fi_shm/__pycache__'

bin_PROGRAMS = util/fi_shm
util_fi_shm_CPPFLAGS = $(AM_CPPFLAGS) -DPLUGIN_DIR_FROM_BIN='"$(call relative,$(bindir),$(plugindir))"'
util/fi_shm-find.$(OBJEXT): Makefile
util_fi_shm_LDADD = prov/libbase.la $(FABRIC_LIBS) -lm -lrt
util_fi_shm_SOURCES = prov/segment/library.c prov/util/core.c \
	prov/shm/core/env.c prov/hmem/cuda_driver.c \
	util/bench.c util/bench.h \
	util/buffer.c util/buffer.h \
	util/command.h \
	util/doctor.c \
	util/find.c \
	util/job.c \
	util/ls.c \
	util/main.c \
	util/network.c \
	util/rank.c util/rank.h util/team.c util/team.h util/trial.c util/trial.h \
	util/plot.c \
	util/port.c util/port.h \
	util/run.c \
	util/stat.c

# Tests.
TEST_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/fabtests/common
TEST_LIBS = fabtests/libcommon.la prov/libbase.la prov/libfi_shm.la $(FABRIC_LIBS) -lrt
RUNNER = fabtests/common/runner.c
check_LTLIBRARIES = fabtests/libcommon.la fabtests/librandom.la
fabtests_libcommon_la_SOURCES = \
	fabtests/common/connection.c fabtests/common/connection.h \
	fabtests/common/node.c fabtests/common/node.h \
	fabtests/common/region.c fabtests/common/region.h \
	fabtests/common/system.c \
	fabtests/common/test.c fabtests/common/test.h
fabtests_librandom_la_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_librandom_la_SOURCES = \
	fabtests/fault/episode.c fabtests/fault/episode.h \
	fabtests/fault/ledger.c fabtests/fault/ledger.h \
	fabtests/fault/plan.c \
	fabtests/fault/worker.c fabtests/fault/worker.h \
	fabtests/fault/worker_accesses.c \
	fabtests/fault/worker_buffers.c \
	fabtests/fault/worker_endpoint.c \
	fabtests/fault/worker_messages.c \
	fabtests/fault/worker_regions.c

check_PROGRAMS = fabtests/bin/wire fabtests/bin/internal fabtests/bin/unit fabtests/bin/functional \
	fabtests/bin/fault fabtests/bin/pingpong fabtests/bin/scale fabtests/bin/segment_wake \
	fabtests/bin/old_kernel fabtests/bin/hmem fabtests/bin/limits fabtests/bin/owners
fabtests_bin_old_kernel_SOURCES = fabtests/common/old_kernel.c
fabtests_bin_wire_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_wire_LDADD = fabtests/libcommon.la prov/libbase.la
fabtests_bin_wire_SOURCES = $(RUNNER) fabtests/wire/bytes.c fabtests/wire/lane.c
fabtests_bin_internal_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_internal_LDADD = prov/libutil.la $(TEST_LIBS)
fabtests_bin_internal_SOURCES = $(RUNNER) prov/shm/core/copy_mode.c \
	fabtests/internal/copy_mode.c \
	fabtests/internal/lock.c \
	fabtests/internal/match.c \
	fabtests/internal/source.c
fabtests_bin_unit_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_unit_LDADD = $(TEST_LIBS)
fabtests_bin_unit_SOURCES = $(RUNNER) \
	fabtests/unit/av.c \
	fabtests/unit/completion.c \
	fabtests/unit/hints.c \
	fabtests/unit/misuse.c \
	fabtests/unit/options.c \
	fabtests/unit/segment.c
fabtests_bin_functional_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_functional_LDADD = $(TEST_LIBS)
fabtests_bin_functional_SOURCES = $(RUNNER) \
	fabtests/functional/atomic.c \
	fabtests/functional/cancel.c \
	fabtests/functional/connection.c \
	fabtests/functional/messages.c \
	fabtests/functional/model.c \
	fabtests/functional/named_av.c \
	fabtests/functional/onesided.c \
	fabtests/functional/owner.c \
	fabtests/functional/passive.c \
	fabtests/functional/region.c \
	fabtests/functional/scalable.c \
	fabtests/functional/sets.c \
	fabtests/functional/shared_context.c \
	fabtests/functional/sockaddr.c \
	fabtests/functional/traffic.c \
	fabtests/functional/trigger.c \
	fabtests/functional/waiting.c
fabtests_bin_fault_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_fault_LDADD = fabtests/librandom.la $(TEST_LIBS)
# The plugin must bind to this program's malloc and its like, which fail on request.
fabtests_bin_fault_LDFLAGS = -export-dynamic
fabtests_bin_fault_SOURCES = $(RUNNER) \
	fabtests/fault/connection.c \
	fabtests/fault/death.c \
	fabtests/fault/footprint.c \
	fabtests/fault/forger.c fabtests/fault/forger.h \
	fabtests/fault/garbage.c \
	fabtests/fault/group.c \
	fabtests/fault/guest.c \
	fabtests/fault/hold_off.c \
	fabtests/fault/housekeeping.c \
	fabtests/fault/injection.c \
	fabtests/fault/isolation.c \
	fabtests/fault/load.c \
	fabtests/fault/random.c \
	fabtests/fault/refusal.c \
	fabtests/fault/restart.c \
	fabtests/fault/roster.c \
	fabtests/fault/shortage.c fabtests/fault/shuttle.c \
	fabtests/fault/waiters.c \
	fabtests/fault/windows.c
fabtests_bin_owners_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_owners_LDADD = fabtests/librandom.la $(TEST_LIBS)
fabtests_bin_owners_SOURCES = $(RUNNER) fabtests/owners/programs.c
fabtests_bin_limits_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_limits_LDADD = $(TEST_LIBS)
fabtests_bin_limits_SOURCES = $(RUNNER) fabtests/limits/limits.c
check_LTLIBRARIES += fabtests/hmem/libcuda.la
fabtests_hmem_libcuda_la_SOURCES = fabtests/hmem/stand_in.c
fabtests_hmem_libcuda_la_LDFLAGS = -version-info 1 -rpath /nowhere
fabtests_bin_hmem_CPPFLAGS = $(TEST_CPPFLAGS) -DSTAND_IN_PATH='"$(abs_builddir)/fabtests/hmem/.libs/libcuda.so.1"'
fabtests_bin_hmem_LDADD = $(TEST_LIBS)
fabtests_bin_hmem_SOURCES = $(RUNNER) prov/hmem/cuda_driver.c \
	fabtests/hmem/driver.c \
	fabtests/hmem/faults.c \
	fabtests/hmem/memory.c fabtests/hmem/memory.h \
	fabtests/hmem/transfers.c
fabtests_bin_pingpong_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_pingpong_LDADD = $(TEST_LIBS)
fabtests_bin_pingpong_SOURCES = fabtests/benchmarks/pingpong.c
fabtests_bin_scale_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_scale_LDADD = $(TEST_LIBS)
fabtests_bin_scale_SOURCES = $(RUNNER) fabtests/benchmarks/scale.c
fabtests_bin_segment_wake_LDADD = prov/libfi_shm.la
fabtests_bin_segment_wake_SOURCES = fabtests/benchmarks/segment_wake.c

test-programs: all $(check_LTLIBRARIES) $(check_PROGRAMS)

# SUITES and TESTS narrow a run: see fabtests/scripts/runfabtests.sh.
RUN_TESTS = SRCDIR=$(srcdir) $(srcdir)/fabtests/scripts/runfabtests.sh
check-local:
	@SUITES=$(SUITES) $(RUN_TESTS) $$TESTS
check-mpi: all
	@$(RUN_TESTS) -t mpi $$TESTS

# In a build of its own. A test that fails does not keep back the report. Some tests run as another
# user, whose complaints that it cannot write the counts are dropped.
coverage:
	$(MKDIR_P) coverage
	cd coverage && $(abs_srcdir)/configure -q --disable-lto CC=gcc CFLAGS='-Og --coverage' \
		FABRIC_CFLAGS='$(FABRIC_CFLAGS) ' FABRIC_LIBS='$(FABRIC_LIBS)'
	find coverage -name '*.gcda' -delete
	$(MAKE) -C coverage check 2>&1 | grep --line-buffered -v '^profiling:.*Cannot open'
	@cd coverage && $(abs_srcdir)/fabtests/scripts/coverage.sh
clean-local:
	rm -rf coverage

bench: all fabtests/bin/scale fabtests/bin/segment_wake
	FI_PROVIDER_PATH=$(abs_builddir)/prov/.libs util/fi_shm bench
	FI_PROVIDER=shm FI_PROVIDER_PATH=$(abs_builddir)/prov/.libs fabtests/bin/scale
	fabtests/bin/segment_wake

# Configure with CC=clang CFLAGS='-O1 -g -fsanitize=address,fuzzer-no-link'.
FUZZ_SECONDS = 300
EXTRA_PROGRAMS = fabtests/bin/fuzz
fabtests_bin_fuzz_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_fuzz_LDADD = $(TEST_LIBS)
fabtests_bin_fuzz_LDFLAGS = -fsanitize=fuzzer
fabtests_bin_fuzz_SOURCES = fabtests/fuzz/fuzz.c fabtests/fault/forger.c
fuzz: prov/libshm-fi.la fabtests/bin/fuzz
	@dir=$$(mktemp -d /dev/shm/fi_shm_test.XXXXXX) && trap 'rm -rf "$$dir"' EXIT && \
	FI_SHM_DIR=$$dir FI_PROVIDER=shm FI_PROVIDER_PATH=prov/.libs setsid -w \
		fabtests/bin/fuzz -max_total_time=$(FUZZ_SECONDS) -max_len=1024 -verbosity=0 -print_funcs=0

C_DIRS = prov mpi python util include fabtests examples
C_FILES = $(shell find $(addprefix $(srcdir)/,$(C_DIRS)) -name '*.[ch]')
SCRIPTS_TO_CHECK = autogen.sh quickstart.sh .ci/run fabtests/*/*.sh
TIDY_FLAGS = $(DEFS) $(TEST_CPPFLAGS) -DPLUGIN_DIR_FROM_BIN='""' -DSTAND_IN_PATH='""' -std=gnu11 $(WARNINGS) \
	$$(pkg-config --cflags ompi-c python3 | sed 's/-I/-isystem /g')
format:
	clang-format -i $(C_FILES)
lint:
	@clang-format --dry-run --Werror $(C_FILES)
	@cd $(srcdir) && python3 prov/check-layers.py
	@cd $(srcdir) && ruff check -q --no-cache . && mypy --strict --cache-dir=/dev/null --no-error-summary \
		python/fi_shm python/bench setup.py prov/check-layers.py
	@cd $(srcdir) && shellcheck -x $(SCRIPTS_TO_CHECK)
	@cd $(srcdir) && ! groff -t -man -ww -z $(dist_man_MANS) 2>&1 | grep .
	@printf '%s\n' $(filter-out %/check_header.c,$(filter %.c,$(C_FILES))) | \
		xargs -P "$$(nproc)" -I FILE clang-tidy --quiet FILE -- -fno-caret-diagnostics $(TIDY_FLAGS)

deb: distdir
	cd $(distdir) && env -u MAKEFLAGS dpkg-buildpackage -b -us -uc
	rm -rf $(distdir)

rpm: dist
	env -u MAKEFLAGS rpmbuild -bb $(RPMFLAGS) -D 'release_version $(VERSION)' -D '_topdir $(abs_builddir)/rpmbuild' \
		-D '_sourcedir $(abs_builddir)' -D '_rpmdir $(abs_builddir)' \
		-D '_build_name_fmt %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm' $(srcdir)/packaging/libfabric-shm.spec
	rm -rf rpmbuild

dist_man_MANS = man/fi_shm.1 man/fi_shm_seg.3 man/libfabric-shm.7
CLEANFILES = $(EXTRA_PROGRAMS) $(pkgconfig_DATA) $(cmake_DATA) $(module_DATA)
EXTRA_DIST = CONTRIBUTING.md README.md prov/check-layers.py autogen.sh quickstart.sh .clang-format .clang-tidy debian docs examples \
	$(pkgconfig_DATA:=.in) $(cmake_DATA:=.in) $(module_DATA:=.in) packaging/libfabric-shm.spec \
	prov/shm/plugin.map prov/segment/libfi_shm.map fabtests/hmem/check_header.c fabtests/models \
	$(PYTHON_FILES) python/tests python/bench pyproject.toml setup.py MANIFEST.in \
	fabtests/mpi fabtests/owners fabtests/scripts
.PHONY: test-programs check-mpi coverage bench fuzz format lint deb rpm
