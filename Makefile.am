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
HIDDEN_CFLAGS = $(AM_CFLAGS) -fvisibility=hidden -fno-tree-slp-vectorize -fno-tree-vectorize $(LTO_FLAGS)

# What the plugin, the library and the command share.
noinst_LTLIBRARIES = prov/libbase.la
prov_libbase_la_CFLAGS = $(HIDDEN_CFLAGS)
prov_libbase_la_SOURCES = \
	prov/base/bytes.c prov/base/bytes.h \
	prov/base/compiler.h \
	prov/base/hash.h \
	prov/base/iov.h \
	prov/base/list.h \
	prov/base/text.c prov/base/text.h \
	prov/shm/os/cache.h \
	prov/shm/os/clock.h \
	prov/shm/os/fence.c prov/shm/os/fence.h \
	prov/shm/os/memory.c prov/shm/os/memory.h \
	prov/shm/os/pages.c prov/shm/os/pages.h \
	prov/shm/os/signals.c prov/shm/os/signals.h \
	prov/shm/os/process.c prov/shm/os/process.h \
	prov/shm/os/wake.c prov/shm/os/wake.h \
	prov/shm/segment/file.c prov/shm/segment/file.h \
	prov/shm/segment/lock.c prov/shm/segment/lock.h \
	prov/shm/segment/marker.c prov/shm/segment/marker.h \
	prov/shm/segment/open.c \
	prov/shm/segment/segment.h \
	prov/shm/segment/sweep.c \
	prov/shm/wire/board.h \
	prov/shm/wire/book.h \
	prov/shm/wire/header.h \
	prov/shm/wire/lane.c prov/shm/wire/lane.h \
	prov/shm/wire/port.c prov/shm/wire/port.h \
	prov/shm/wire/record.h \
	prov/shm/wire/ticket.h \
	prov/shm/wire/regions.h

plugindir = $(libdir)/libfabric
plugin_LTLIBRARIES = prov/libshm-fi.la
prov_libshm_fi_la_CFLAGS = $(HIDDEN_CFLAGS)
prov_libshm_fi_la_LIBADD = prov/libbase.la $(FABRIC_LIBS)
# The core unloads plugins at exit, while a program's threads may still be polling.
prov_libshm_fi_la_LDFLAGS = -module -avoid-version -Wl,-z,nodelete \
	-Wl,--version-script=$(srcdir)/prov/shm/plugin.map
prov_libshm_fi_la_SOURCES = prov/shm/choice.c prov/shm/choice.h \
	prov/shm/access.c prov/shm/access.h \
	prov/shm/arrival.c \
	prov/shm/atomic.c \
	prov/shm/autopilot.c \
	prov/shm/av.c prov/shm/av.h \
	prov/shm/bind.c \
	prov/shm/book.c prov/shm/book.h \
	prov/shm/complete.c prov/shm/complete.h \
	prov/shm/connection.c prov/shm/connection.h \
	prov/shm/context.c prov/shm/context.h \
	prov/shm/copy.c prov/shm/copy.h \
	prov/shm/domain.c prov/shm/domain.h \
	prov/shm/env.c prov/shm/env.h \
	prov/shm/ep.c prov/shm/ep.h \
	prov/shm/fabric.c prov/shm/fabric.h \
	prov/shm/files.c prov/shm/files.h \
	prov/shm/info.c prov/shm/info.h \
	prov/shm/init.c \
	prov/shm/insert.c \
	prov/shm/lifecycle.c prov/shm/lifecycle.h \
	prov/shm/link.c prov/shm/link.h \
	prov/shm/listener.c prov/shm/listener.h \
	prov/shm/msg.c \
	prov/shm/name.c prov/shm/name.h \
	prov/shm/op.c prov/shm/op.h \
	prov/shm/options.c \
	prov/shm/owner.c prov/shm/owner.h \
	prov/shm/peer.c prov/shm/peer.h \
	prov/shm/progress.c prov/shm/progress.h \
	prov/shm/reader.c prov/shm/reader.h \
	prov/shm/receive.c prov/shm/receive.h \
	prov/shm/recv.c \
	prov/shm/region.c prov/shm/region.h \
	prov/shm/registry.c prov/shm/registry.h \
	prov/shm/request.h \
	prov/shm/rma.c \
	prov/shm/route.c prov/shm/route.h \
	prov/shm/scalable.c prov/shm/scalable.h \
	prov/shm/send.c prov/shm/send.h \
	prov/shm/serve.c prov/shm/serve.h \
	prov/shm/session.c \
	prov/shm/sleep.c \
	prov/shm/trigger.c prov/shm/trigger.h \
	prov/shm/verbs.c prov/shm/verbs.h \
	prov/shm/view.c prov/shm/view.h \
	prov/shm/watch.c \
	prov/shm/window.c prov/shm/window.h \
	prov/util/abi.h \
	prov/util/array.c prov/util/array.h \
	prov/util/atomic.c prov/util/atomic.h \
	prov/util/av.c prov/util/av.h \
	prov/util/cntr.c prov/util/cntr.h \
	prov/util/cq.c prov/util/cq.h \
	prov/util/domain.h \
	prov/util/eq.c prov/util/eq.h \
	prov/util/guard.c prov/util/guard.h \
	prov/util/inbox.c prov/util/inbox.h \
	prov/util/info.c prov/util/info.h \
	prov/util/log.c prov/util/log.h \
	prov/util/minifloat.c prov/util/minifloat.h \
	prov/util/mr.c prov/util/mr.h \
	prov/util/pattern.h \
	prov/util/pool.c prov/util/pool.h \
	prov/util/posted.c prov/util/posted.h \
	prov/util/table.c prov/util/table.h \
	prov/util/unexpected.c prov/util/unexpected.h \
	prov/util/wait.c prov/util/wait.h

lib_LTLIBRARIES = prov/libfi_shm.la
prov_libfi_shm_la_SOURCES = prov/shm/segment/library.c
prov_libfi_shm_la_LIBADD = prov/libbase.la
prov_libfi_shm_la_LDFLAGS = -version-info 1:0:0 \
	-Wl,--version-script=$(srcdir)/prov/shm/segment/libfi_shm.map
fi_shmincludedir = $(includedir)/fi_shm
fi_shminclude_HEADERS = include/fi_shm/segment.h
pkgconfig_DATA = prov/shm/segment/fi_shm.pc

bin_PROGRAMS = util/fi_shm
util_fi_shm_CPPFLAGS = $(AM_CPPFLAGS) -DPLUGIN_DIR='"$(plugindir)"'
util_fi_shm_LDADD = prov/libbase.la $(FABRIC_LIBS) -lm
util_fi_shm_SOURCES = prov/shm/choice.c \
	util/bench.c util/bench.h \
	util/command.h \
	util/doctor.c \
	util/ls.c \
	util/main.c \
	util/pair.c util/pair.h \
	util/plot.c \
	util/port.c util/port.h \
	util/run.c \
	util/stat.c

# Tests.
TEST_CPPFLAGS = $(AM_CPPFLAGS) -I$(srcdir)/fabtests/common
TEST_LIBS = fabtests/libcommon.la prov/libbase.la prov/libfi_shm.la $(FABRIC_LIBS)
RUNNER = fabtests/common/runner.c
check_LTLIBRARIES = fabtests/libcommon.la
fabtests_libcommon_la_SOURCES = \
	fabtests/common/node.c fabtests/common/node.h \
	fabtests/common/system.c \
	fabtests/common/test.c fabtests/common/test.h

check_PROGRAMS = fabtests/bin/wire fabtests/bin/unit fabtests/bin/functional fabtests/bin/fault \
	fabtests/bin/pingpong fabtests/bin/segment_wake
fabtests_bin_wire_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_wire_LDADD = fabtests/libcommon.la prov/libbase.la
fabtests_bin_wire_SOURCES = $(RUNNER) fabtests/wire/bytes.c fabtests/wire/lane.c
fabtests_bin_unit_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_unit_LDADD = $(TEST_LIBS)
fabtests_bin_unit_SOURCES = $(RUNNER) \
	fabtests/unit/objects.c \
	fabtests/unit/segment.c
fabtests_bin_functional_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_functional_LDADD = $(TEST_LIBS)
fabtests_bin_functional_SOURCES = $(RUNNER) \
	fabtests/functional/cancel.c \
	fabtests/functional/endpoints.c \
	fabtests/functional/messages.c \
	fabtests/functional/model.c \
	fabtests/functional/onesided.c \
	fabtests/functional/owner.c \
	fabtests/functional/traffic.c \
	fabtests/functional/waiting.c
fabtests_bin_fault_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_fault_LDADD = $(TEST_LIBS)
# The plugin must bind to this program's malloc and its like, which fail on request.
fabtests_bin_fault_LDFLAGS = -export-dynamic
fabtests_bin_fault_SOURCES = $(RUNNER) \
	fabtests/fault/death.c \
	fabtests/fault/forger.c fabtests/fault/forger.h \
	fabtests/fault/garbage.c \
	fabtests/fault/injection.c \
	fabtests/fault/isolation.c \
	fabtests/fault/kinds.c \
	fabtests/fault/ledger.h \
	fabtests/fault/load.c \
	fabtests/fault/random.c \
	fabtests/fault/restart.c \
	fabtests/fault/shortage.c \
	fabtests/fault/windows.c \
	fabtests/fault/worker.c
fabtests_bin_pingpong_CPPFLAGS = $(TEST_CPPFLAGS)
fabtests_bin_pingpong_LDADD = $(TEST_LIBS)
fabtests_bin_pingpong_SOURCES = fabtests/benchmarks/pingpong.c
fabtests_bin_segment_wake_LDADD = prov/libfi_shm.la
fabtests_bin_segment_wake_SOURCES = fabtests/benchmarks/segment_wake.c

test-programs: all $(check_PROGRAMS)

# SUITES and TESTS narrow a run: see fabtests/scripts/runfabtests.sh.
RUN_TESTS = SRCDIR=$(srcdir) $(srcdir)/fabtests/scripts/runfabtests.sh
check-local:
	@SUITES=$(SUITES) $(RUN_TESTS) $$TESTS
check-mpi: all
	@$(RUN_TESTS) -t mpi $$TESTS

bench: all fabtests/bin/segment_wake
	FI_PROVIDER_PATH=$(abs_builddir)/prov/.libs util/fi_shm bench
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

C_DIRS = prov util include fabtests examples
C_FILES = $(shell find $(addprefix $(srcdir)/,$(C_DIRS)) -name '*.[ch]')
SCRIPTS_TO_CHECK = autogen.sh quickstart.sh .ci/run fabtests/*/*.sh
TIDY_FLAGS = $(DEFS) $(TEST_CPPFLAGS) -DPLUGIN_DIR='""' -std=gnu11 $(WARNINGS) \
	$$(pkg-config --cflags ompi-c | sed 's/-I/-isystem /g')
format:
	clang-format -i $(C_FILES)
lint:
	@clang-format --dry-run --Werror $(C_FILES)
	@cd $(srcdir) && shellcheck -x $(SCRIPTS_TO_CHECK)
	@cd $(srcdir) && ! groff -t -man -ww -z $(dist_man_MANS) 2>&1 | grep .
	@printf '%s\n' $(filter %.c,$(C_FILES)) | \
		xargs -P "$$(nproc)" -I FILE clang-tidy --quiet FILE -- -fno-caret-diagnostics $(TIDY_FLAGS)

deb: distdir
	cd $(distdir) && env -u MAKEFLAGS dpkg-buildpackage -b -us -uc
	rm -rf $(distdir)

dist_man_MANS = man/fi_shm.1 man/fi_shm_seg.3 man/fi_shm.7
CLEANFILES = $(EXTRA_PROGRAMS)
EXTRA_DIST = README.md autogen.sh quickstart.sh .clang-format .clang-tidy debian docs examples \
	prov/shm/plugin.map prov/shm/segment/libfi_shm.map fabtests/models fabtests/mpi fabtests/scripts
.PHONY: test-programs check-mpi bench fuzz format lint deb
