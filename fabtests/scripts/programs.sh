# shellcheck shell=bash
# Whole programs: server and client pairs, libfabric's own tools, and fi_shm.

pingpong=$BUILDDIR/fabtests/bin/pingpong

# The plugin of a sanitized build loads only into a program that is sanitized too.
need_plain_build() {
	if [[ $(ldd "$FI_PROVIDER_PATH/libshm-fi.so") == *lib[at]san* ]]; then
		skip "the build is sanitized"
	fi
}

own_dir() {
	FI_SHM_DIR=$(mktemp -d /dev/shm/fi_shm_test.XXXXXX)
	export FI_SHM_DIR
	trap 'rm -rf "$FI_SHM_DIR"' EXIT
}

# json EXPRESSION: asserts something of j, the JSON on standard input.
json() {
	python3 -c "import json, sys; j = json.load(sys.stdin); assert $1, j"
}

test_server_and_client() {
	for flags in '-m msg' '-m tagged' '-e dgram -S 64k'; do
		# shellcheck disable=SC2086
		"$pingpong" -p shm $flags -v -I 20 -s 127.0.0.1 -B $$ &
		# shellcheck disable=SC2086
		"$pingpong" -p shm $flags -v -I 20 -P $$ 127.0.0.1
		wait $!
	done
}

test_fi_pingpong() {
	need_plain_build
	fi_info -p shm | grep 'version: 100[0-9]\.'
	fi_info -e | grep -a FI_SHM_UNEXPECTED_LIMIT
	for mode in msg tagged; do
		fi_pingpong -p shm -e rdm -c -S all -I 3 -m $mode -B $((20000 + $$ % 10000)) &
		until fi_pingpong -p shm -e rdm -c -S all -I 3 -m $mode -P $((20000 + $$ % 10000)) 127.0.0.1; do
			kill -0 $!
			sleep 0.2
		done
		wait $!
	done
}

test_the_plugin_exports_one_symbol() {
	need_plain_build
	[ "$(nm -D --defined-only "$FI_PROVIDER_PATH/libshm-fi.so" | awk '{ print $3 }')" = fi_prov_ini ]
	objdump -p "$FI_PROVIDER_PATH/libshm-fi.so" | grep NEEDED >needed
	# It has no symbol of any one libfabric's version.
	[[ $(nm -D --undefined-only "$FI_PROVIDER_PATH/libshm-fi.so") != *' fi_'* ]]
	fails 1 grep -Ev 'lib(c|dl|pthread)\.so' needed
}

test_command_line() {
	fi_shm --help | grep doctor
	fi_shm --version | grep libfabric-shm
	fails 2 fi_shm
	fails 2 fi_shm frobnicate
	fails 2 fi_shm ls --dry-run
	fails 2 fi_shm bench --max-size lots
	fails 2 fi_shm ls -la 2>&1 | grep -e 'take -la'
	fails 1 fi_shm ls --dir /nonexistent
	fails 127 fi_shm run -- /nonexistent
	# shellcheck disable=SC2016
	fails 7 env -u FI_PROVIDER fi_shm run -- sh -c '[ "$FI_PROVIDER $0" = "shm a  b" ] && exit 7' 'a  b'
}

test_run_shows_its_settings() {
	need_plain_build
	eval "$(OMPI_MCA_btl="it's \$HOME" LD_PRELOAD=libm.so.6 fi_shm run --all --dry-run | sed s/LD_PRELOAD=/preloads=/)"
	# shellcheck disable=SC2016,SC2154
	[ "$OMPI_MCA_osc_sm_priority $OMPI_MCA_btl" = '0 it'\''s $HOME' ]
	# shellcheck disable=SC2154
	[ "$preloads" = "libm.so.6:$FI_PROVIDER_PATH/libfi_shm_mpi.so" ]
	echo "another provider" >libshm-fi.so
	[[ $(FI_PROVIDER_PATH=$PWD fi_shm run --dry-run 2>&1) != *"PATH='$PWD'"* ]]
	FI_PROVIDER=tcp fi_shm run -- true 2>&1 | grep 'FI_PROVIDER is "tcp"'
	fails 1 fi_shm run --network ' ' -- true 2>&1 | grep 'give a provider'
}

test_run_names_itself_as_the_launcher() {
	# shellcheck disable=SC2016
	env -u FI_SHM_PTRACER fi_shm run -- sh -c '[ "$FI_SHM_PTRACER" = $$ ]'
	[ "$(FI_SHM_PTRACER=none fi_shm run -- printenv FI_SHM_PTRACER)" = none ]
}

# So each signal arrives once, and no child surprises a job that waits for all of its own.
test_run_becomes_its_job() {
	fi_shm run -- python3 -c 'import os, signal
print(os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, []))
os.wait()' >output 2>errors &
	fails 1 wait $!
	grep "^$! set()" output
	grep ChildProcessError errors
}

# Programs that can do without MPI link a stub, and a preloaded library finds the function behind it.
test_the_preloaded_library_leaves_other_programs_alone() {
	cc -shared -fPIC -x c - -o libstub.so <<<'int MPI_Init(int *c, char ***v) { return 42; }'
	cc -shared -fPIC -x c - -o libnext.so -D_GNU_SOURCE <<-'END'
		#include <dlfcn.h>
		int MPI_Init(int *c, char ***v) { return 1 + ((int (*)())dlsym(RTLD_NEXT, "MPI_Init"))(c, v); }
	END
	cc -x c - -o serial -L. -lstub "-Wl,-rpath,$PWD" <<<'int MPI_Init(int *, char ***); int main() { return MPI_Init(0, 0); }'
	fails 42 fi_shm run -- ./serial
	fi_shm run -- python3 -c 'import ctypes; assert not hasattr(ctypes.CDLL(None), "MPI_Init")'
	cc -fsanitize=address -x c - -o checked <<<'const char *__asan_default_options() { return ""; } int main() { return 44; }'
	fails 44 fi_shm run -- ./checked
	fails 43 fi_shm run -- env LD_PRELOAD="$PWD/libnext.so:$FI_PROVIDER_PATH/libfi_shm_mpi.so" ./serial
	fails 43 fi_shm run -- env LD_PRELOAD="$FI_PROVIDER_PATH/libfi_shm_mpi.so:$PWD/libnext.so" ./serial
}

# A wheel has its own copy of libfabric, under another name.
test_a_private_core_gets_the_plugin() {
	need_plain_build
	sed 's/libfabric\.so\.1/libwheels.so.1/' "$(ldd "$BUILDDIR/util/fi_shm" | awk '/libfabric\.so/ { print $3 }')" >libwheels.so.1
	python3 - <<-'END'
		import ctypes
		core, info = ctypes.CDLL("./libwheels.so.1", ctypes.RTLD_LOCAL), ctypes.c_void_p()
		assert core.fi_getinfo(0x10011, None, None, ctypes.c_uint64(0), None, ctypes.byref(info)) == 0
		core.fi_tostr.restype = ctypes.c_char_p
		assert b"prov_version: 100" in core.fi_tostr(info, 0)
		assert "/libfabric.so" not in open("/proc/self/maps").read()
	END
}

# private_dev_shm FUNCTION: runs it where /dev/shm is its own.
private_dev_shm() {
	unshare -m true || skip "no privilege to mount"
	export pingpong
	unshare -m bash -exc "$(declare -f "$1" json fails); mount -t tmpfs tmpfs /dev/shm; $1"
}

see_both_places() {
	mkdir /dev/shm/own
	FI_SHM_DIR=/dev/shm "$pingpong" -B 1 &
	until compgen -G '/dev/shm/fi_shm.ep.*'; do
		sleep 0.05
	done
	kill -9 $!
	wait $! || true
	export FI_SHM_DIR=/dev/shm/own
	fi_shm ls --json | json 'sorted(e["kind"] for e in j) == ["endpoint", "roster"]'
	fi_shm ls --json --dir "$FI_SHM_DIR" | json 'len(j) == 0'
	fi_shm clean | grep 'removed 2'
	touch /dev/shm/a /dev/shm/b
	fails 1 fi_shm rm a missing /dev/shm/b
	[ "$(ls -A /dev/shm)" = own ]
}

test_ls_and_clean_see_both_places_and_rm_removes() {
	private_dev_shm see_both_places
}

test_the_plugin_stands_aside_where_it_cannot_run() {
	need_plain_build
	unshare -m true || skip "no privilege to mount"
	unshare -m sh -ec 'mount -t tmpfs tmpfs /proc
		fi_shm doctor | grep "cannot run here.*/proc"
		FI_LOG_LEVEL=warn fi_info -p shm >info 2>log'
	grep 'version: 1[0-9][0-9]\.' info
	[ "$(grep -c 'leaving the place' log)" -eq 1 ]
}

test_stat_shows_what_a_pinned_copy_mode_uses() {
	own_dir
	for pair in ' Memory :sar, memory' 'kernel-alone:rndv, kernel-alone'; do
		export FI_SHM_COPY_MODE=${pair%:*}
		"$pingpong" -S 65536 -I 100000000 -B 1 &
		server=$!
		"$pingpong" -S 65536 -I 100000000 -P 1 127.0.0.1 &
		until fi_shm stat | grep "messages from .* over 32 KiB and up to 64 KiB: ${pair#*:}$"; do
			kill -0 $!
			sleep 0.1
		done
		fi_shm stat --json | json 'any(u["up_to"] == 65536 for e in j for s in e["senders"] for u in s["uses"])'
		kill -9 $! $server
		wait $! $server || true
		fi_shm clean --dir "$FI_SHM_DIR"
	done
}

test_ls_stat_and_clean() {
	own_dir
	"$pingpong" -s $'a"\e[31m' -B 1 &
	until fi_shm stat --json | json 'j[0]["posted"] == 1'; do
		kill -0 $!
		sleep 0.1
	done
	fi_shm ls | grep -F 'a"\x1b[31m' | grep alive
	fi_shm clean --dir "$FI_SHM_DIR" | grep 'removed 0'
	kill -9 $!
	wait $! || true
	find "$FI_SHM_DIR" -type f \( -empty -o -name '.*' \) -delete
	fi_shm clean --dir "$FI_SHM_DIR" --dry-run | grep 'would remove 2'
	fi_shm LS --dir "$FI_SHM_DIR" --json | json 'any(e["state"] == "stale" and e["name"] == "fi_ns://a\"\x1b[31m:1" for e in j)'
	fi_shm clean --dir "$FI_SHM_DIR" --json | json 'len(j) == 2'
	[ -z "$(ls -A "$FI_SHM_DIR")" ]
}

# listen_until_killed [COMMAND...]: starts a server that nobody talks to, and waits for its file.
listen_until_killed() {
	"$@" "$pingpong" -B 1 &
	until compgen -G "$FI_SHM_DIR/fi_shm.ep.*"; do
		kill -0 $!
		sleep 0.05
	done
}

test_rm_takes_what_ls_prints() {
	own_dir
	"$pingpong" -s $'a\e' -B 1 &
	until fi_shm ls --dir "$FI_SHM_DIR" | grep endpoint >listed; do
		kill -0 $!
		sleep 0.05
	done
	name=$(awk '{ print $NF }' listed)
	fails 1 fi_shm rm "$name" 2>&1 | grep 'running program'
	kill -9 $!
	wait $! || true
	fi_shm rm "$name"
	fi_shm rm "$(fi_shm ls --dir "$FI_SHM_DIR" | awk '$1 == "roster" { print $NF }')"
	touch "$FI_SHM_DIR/foreign"
	(cd "$FI_SHM_DIR" && fi_shm rm --dir . foreign)
	[ -z "$(ls -A "$FI_SHM_DIR")" ]
}

test_stat_shows_a_groups_endpoints_and_their_peers() {
	own_dir
	FI_SHM_GROUP=$(id -g) "$pingpong" -S 8 -I 100000000 -B 1 &
	server=$!
	FI_SHM_GROUP=$(id -g) "$pingpong" -S 8 -I 100000000 -P 1 127.0.0.1 &
	until fi_shm stat | grep "peer .*, pid $server$"; do
		kill -0 $!
		sleep 0.1
	done
	fi_shm stat --json | json "any(s['pid'] == $! for e in j for s in e['senders'])"
	kill -9 $! $server
	wait $! $server || true
}

test_run_cleans_up_however_its_job_ends() {
	own_dir
	# Debian's libfabric loads a library that would catch SIGTERM, but for that variable.
	for signal in TERM KILL; do
		IPATH_NO_BACKTRACE=1 listen_until_killed fi_shm run --
		kill -$signal $!
		fails $((128 + $(kill -l $signal))) wait $!
		eventually rmdir "$FI_SHM_DIR"
		mkdir "$FI_SHM_DIR"
	done
}

test_root_cleans_for_every_user() {
	own_dir
	[ "$EUID" -eq 0 ] || skip "it needs root"
	chmod 1777 "$FI_SHM_DIR"
	listen_until_killed
	kill -9 $!
	wait $! || true
	chown -h 12345 "$FI_SHM_DIR"/*
	port=$(echo "$FI_SHM_DIR"/fi_shm.ep.????????????????)
	rm -f "$port.wake"
	echo "another user's" >"$port.wake"
	ln "$port" "$FI_SHM_DIR/link"
	fi_shm clean --dir "$FI_SHM_DIR" | grep ^roster
	[ -e "$port" ]
	rm "$FI_SHM_DIR/link"
	fi_shm clean --dir "$FI_SHM_DIR" | grep 'removed 1'
	[ "$(ls -A "$FI_SHM_DIR")" = "${port##*/}.wake" ]
}

test_doctor() {
	own_dir
	fi_shm doctor --json | json 'all(f["status"] == "ok" for f in j if f["topic"] in ("provider", "transfer"))'
	FI_SHM_USE_BUILTIN=' Yes' fi_shm doctor | grep 'stands aside: FI_SHM_USE_BUILTIN'
	FI_SHM_TX_SIZE=abc fi_shm doctor | grep '^warn.*FI_SHM_TX_SIZE="abc"'
	[[ $(FI_SHM_EXTENT_BUDGET=512Mi FI_SHM_CONNECT_TIMEOUT=1h fi_shm doctor) != *'warn  variable'* ]]
	FI_SHM_COPYMODE=cache fi_shm doctor | grep -A1 '^warn.*FI_SHM_COPYMODE' | grep FI_SHM_COPY_MODE
	FI_SHM_COPY_MODE=quick fi_shm doctor | grep -A1 '^warn.*FI_SHM_COPY_MODE="quick"' | grep kernel-alone
	(ulimit -n 100 && fi_shm doctor | grep -A1 '^warn  descriptors' | grep 'ulimit -n')
	FI_SHM_DIR=/nonexistent fails 1 fi_shm doctor >findings
	grep 'remedy:.*FI_SHM_DIR' findings
}

see_hosts_habits() {
	mount -o remount,nr_inodes=100 /dev/shm
	mount -t tmpfs tmpfs /run
	fi_shm doctor >findings
	grep -A1 '^warn  inodes' findings | grep nr_inodes
	fails 1 grep RemoveIPC findings
	mkdir -p /run/systemd/{seats,logind.conf.d}
	printf '[Login]\nRemoveIPC=yes\n' >/run/systemd/logind.conf.d/zy.conf
	fi_shm doctor | grep -A1 '^warn  logout' | grep RemoveIPC=no
	printf '[Login]\nRemoveIPC = no\n' >/run/systemd/logind.conf.d/zz.conf
	[[ $(fi_shm doctor) != *RemoveIPC* ]]
}

test_doctor_knows_of_few_inodes_and_of_removeipc() {
	private_dev_shm see_hosts_habits
}

test_doctor_knows_of_a_small_address_space() {
	need_plain_build
	(ulimit -v 500000 && fi_shm doctor | grep -A1 '^warn  address space' | grep 'ulimit -v')
}

test_the_plugin_stands_aside_for_accelerators() {
	need_plain_build
	unshare -m true || skip "no privilege to mount"
	unshare -m sh -ec 'mount -t tmpfs tmpfs /dev; mkdir /dev/shm; touch /dev/null /dev/kfd
		fi_shm doctor | grep "gets the plugin"
		env -u FI_PROVIDER fi_shm doctor | grep "built-in.*accelerator"
		fi_info -p shm -c FI_HMEM && exit 1
		mv /dev/kfd /dev/nvidiactl
		env -u FI_PROVIDER fi_shm doctor | grep "built-in.*accelerator"
		fi_shm run --network tcp:eth0 -- printenv FI_LNX_PROV_LINKS 2>&1 | grep "runs without the plugin"
		export FI_SHM_CUDA=yes
		env -u FI_PROVIDER fi_shm doctor | grep "gets the plugin"
		fi_info -p shm -c FI_HMEM | grep "version: 100[0-9]"'
}

test_bench() {
	need_plain_build
	fi_shm bench --max-size ' 64 B' --ranks ' 3' --csv - --svg b.svg 2>&1 >b.csv | grep 'first message'
	[ "$(grep -c '^plugin,\|^built-in,' b.csv)" -eq 4 ]
	awk -F, 'NR > 1 && !($6 > 0 && $7 > 0 && $9 > 0 && $10 > 0 && $11 > 0) { exit 1 }' b.csv
	fails 2 fi_shm bench --device abacus
	fails 2 fi_shm bench --ranks 1 2>&1 | grep 'from 2 to'
	fails 2 fi_shm bench --ranks 2.5
	[ -e /dev/nvidiactl ] || fails 1 fi_shm bench --device ' CUDA' --max-size 8 2>&1 | grep 'needs a GPU'
	python3 -c 'import xml.dom.minidom as m; assert len(m.parse("b.svg").getElementsByTagName("polyline")) == 12'
}

check_cxx_wrapper() {
	c++ -std=c++11 -Wall -Wextra -Werror -x c++ - -o wrapper "$@" <<-'END'
		#include <cassert>
		#include <fi_shm/segment.hpp>
		template <typename Result> int error_after(const fi_shm_seg_attr &attr, Result result) {
			try { fi_shm::segment loaded(attr, [=](void *, size_t) { return result; }); return 0; }
			catch (const std::system_error &error) { return error.code().value(); }
		}
		int main(int, char **argv) {
			fi_shm_seg_attr attr = {};
			attr.name = argv[1];
			attr.size = 1;
			try { fi_shm::segment failed(attr, [](void *, size_t) { throw 1; }); assert(0); } catch (int) {}
			assert(!error_after(attr, 0) && !error_after(attr, true) && !error_after(attr, std::error_code()));
			attr.flags = FI_SHM_SEG_KEEP;
			assert(error_after(attr, -EIO) == EIO && error_after(attr, false) == ECANCELED);
			assert(error_after(attr, std::make_error_code(std::errc::io_error)) == EIO);
			attr.flags = 0;
			fi_shm::segment first(attr, [](void *data, size_t) { *static_cast<char *>(data) = 7; });
			fi_shm::segment moved = std::move(first), second(attr);
			assert(moved.created() && !second.created() && *static_cast<char *>(second.data()) == 7);
			moved.seal();
			try { fi_shm::segment third(attr); assert(0); }
			catch (const std::system_error &error) { assert(error.code() == std::errc::read_only_file_system); }
		}
	END
	./wrapper wrapper.$$
	[ ! -e /dev/shm/wrapper.$$ ]
}

check_python_module() {
	python3 "$SRCDIR/examples/shared_array.py" | sort | uniq -c | xargs | grep -x '1 loading 8 sum 499999500000'
	python3 - module.$$ <<-'END'
		import fi_shm, json, os, signal, subprocess, sys
		name = sys.argv[1]
		def listed():
		    entries = json.loads(subprocess.check_output(["fi_shm", "ls", "--json"]))
		    return [(e["state"], e["users"]) for e in entries if e["name"] == name]
		def fail(memory):
		    assert listed() == [("loading", 1)]
		    assert f"{name}  (by process {os.getpid()})" in subprocess.check_output(["fi_shm", "ls"], text=True)
		    raise KeyError
		def raises(error, call):
		    try: call()
		    except error: return True
		assert raises(KeyError, lambda: fi_shm.Segment(name, 8, fail)) and not listed()
		signal.signal(signal.SIGALRM, signal.default_int_handler)
		signal.setitimer(signal.ITIMER_REAL, 0.2)
		assert raises(KeyboardInterrupt, lambda: fi_shm.Segment(name, flags=fi_shm.Flag.OPEN_ONLY))
		with fi_shm.Segment(name, 8) as one, fi_shm.Segment(name, flags=fi_shm.Flag.READ_ONLY) as two:
		    one[0] = 5
		    view = memoryview(two)
		    assert view.readonly and listed() == [("alive", 2)]
		assert view[0] == 5 and not fi_shm.exists(name)
		first, second = fi_shm.Pipe()
		first.send("hello")
		assert second.recv() == "hello"
		os.close(1)
		def closed(memory): assert raises(OSError, lambda: os.fstat(1))
		with fi_shm.Segment(name, 8, closed) as one: closed(one)
	END
}

test_an_installed_copy_serves_c_cxx_and_python() {
	need_plain_build
	make -s -C "$BUILDDIR" install DESTDIR="$PWD/first"
	mv first root
	[ -z "$(find root -name '*.la' -o -name fi_shm.7)" ]
	grep -o 'fi_shm_seg_[a-z_]*(' "$SRCDIR/include/fi_shm/segment.h" | tr -d '(' | while read -r call; do
		grep -x '.so man3/fi_shm_seg.3' "$(find root -name "$call.3")"
	done
	env -u FI_PROVIDER_PATH "$(find root -type f -name fi_shm)" run --dry-run | grep "PATH='$PWD/root/.*libfabric'"
	PKG_CONFIG_PATH=$(dirname "$(find "$PWD/root" -name fi_shm.pc)")
	export PKG_CONFIG_PATH
	read -ra flags < <(pkg-config --cflags --libs fi_shm)
	cc "$SRCDIR/examples/visits.c" -o visits "${flags[@]}"
	c++ -x c++ "$SRCDIR/examples/visits.c" -o visits++ "${flags[@]}"
	trap 'rm -f /dev/shm/visits.$$; fi_shm clean' EXIT
	[ "$(./visits visits.$$) $(./visits++ /visits.$$)" = "visit 1 visit 2" ]
	python3 - visits.$$ <<-'END'
		import subprocess, sys
		from multiprocessing.shared_memory import SharedMemory
		ours = SharedMemory(sys.argv[1])
		assert ours.size == 8 and ours.buf.cast("Q")[0] == 2
		ours.unlink()
		theirs = SharedMemory(sys.argv[1], create=True, size=8)
		theirs.buf[:] = (41).to_bytes(8, sys.byteorder)
		assert subprocess.check_output(["./visits", sys.argv[1]]) == b"visit 42\n"
		theirs.unlink()
	END
	check_cxx_wrapper "${flags[@]}"
	PYTHONPATH=$(find "$PWD/root" -name dist-packages) check_python_module
}

test_the_epoll_server_runs_over_shm_as_over_tcp() {
	need_plain_build
	read -ra flags < <(pkg-config --cflags --libs libfabric)
	cc -Wall -Werror "$SRCDIR/examples/epoll_server.c" -o epoll_server "${flags[@]}"
	cc -Wall -Werror "$SRCDIR/fabtests/scripts/burst_client.c" -o burst_client "${flags[@]}"
	for provider in tcp shm; do
		: >served
		FI_PROVIDER=$provider ./epoll_server localhost >served &
		until port=$(awk '/^listening/ { print $NF; found = 1 } END { exit !found }' served); do
			kill -0 $!
			sleep 0.05
		done
		seq 8 | FI_PROVIDER=$provider xargs -P 8 -n 1 ./epoll_server 127.0.0.1 "$port" | sort | xargs | grep -x '1 2 3 4 5 6 7 8'
		FI_PROVIDER=$provider ./burst_client 127.0.0.1 "$port"
		[ $provider = tcp ] || grep '^listening.* shm 100[0-9]' served
		kill -9 $!
		wait $! || true
	done
	fi_shm clean
}

test_quickstart_knows_dnf() {
	mkdir bin
	ln -s "$(command -v bash)" "$(command -v dirname)" "$(command -v cut)" "$(command -v env)" bin
	printf '#!%s\necho 0\n' "$BASH" >bin/id
	# shellcheck disable=SC2016
	printf '#!%s\necho "$@"\n[ "$1" = --version ]\n' "$BASH" >bin/dnf
	chmod +x bin/id bin/dnf
	PATH=$PWD/bin fails 1 "$SRCDIR/quickstart.sh" >output
	grep '^install .* gcc-c++ .* libfabric-devel' output
}

test_the_manuals_commands() {
	need_plain_build
	run_manual sh
}

test_valgrind_finds_nothing() {
	need_plain_build
	command -v valgrind || skip "valgrind is not installed"
	"$BUILDDIR/libtool" execute valgrind -q --error-exitcode=9 "$pingpong" -v -I 2 -B $$ &
	FI_SHM_CONNECT_TIMEOUT=1min "$pingpong" -v -I 2 -P $$ 127.0.0.1
	wait $!
}
