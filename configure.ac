m4_define([shm_major], [0])
m4_define([shm_minor], [1])
AC_PREREQ([2.69])
AC_INIT([libfabric-shm], [shm_major.shm_minor.0])
AC_CONFIG_SRCDIR([prov/shm/api/fabric.c])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([build-aux/m4])
AC_DEFINE([PACKAGE_MAJOR], [shm_major], [The major version.])
AC_DEFINE([PACKAGE_MINOR], [shm_minor], [The minor version.])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])
AC_CANONICAL_HOST
AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([libfabric-shm needs Linux])])

AC_PROG_CC
AM_PROG_AR
LT_INIT([disable-static pic-only])

m4_ifndef([PKG_CHECK_MODULES], [m4_fatal([pkg-config is missing: install it and run autogen.sh again])])
PKG_CHECK_MODULES([FABRIC], [libfabric >= 1.17], [], [AC_MSG_ERROR([libfabric 1.17 or later, or pkg-config, is missing.
Install libfabric-dev and pkg-config, or set PKG_CONFIG_PATH to where libfabric.pc is.])])
PKG_INSTALLDIR

saved_cppflags=$CPPFLAGS
CPPFLAGS="$CPPFLAGS $FABRIC_CFLAGS -D_GNU_SOURCE"
AC_CHECK_HEADER([rdma/providers/fi_prov.h], [],
	[AC_MSG_ERROR([libfabric's header rdma/providers/fi_prov.h is missing: install libfabric-dev])],
	[#include <rdma/fabric.h>])
AC_CHECK_DECL([statx], [], [AC_MSG_ERROR([the C library lacks statx: glibc 2.28 or later is needed])],
	[#include <sys/stat.h>])
CPPFLAGS=$saved_cppflags
AC_SEARCH_LIBS([dlopen], [dl])
dnl Before version 10, gcc takes most arithmetic on bytes for a narrowing.
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([], [[_Static_assert(__GNUC__ < 8 || __GNUC__ > 9, "");]])], [],
	[MODE_FLAGS=-Wno-conversion])

dnl SHM_SWITCH(name, help, flags) adds flags for the compiler and the linker if a switch is on.
AC_DEFUN([SHM_SWITCH], [
	AC_ARG_ENABLE([$1], [AS_HELP_STRING([--enable-$1], [$2])])
	AS_IF([test "$enable_$1" = yes], [MODE_FLAGS="$MODE_FLAGS $3"])])
SHM_SWITCH([werror], [treat warnings as errors], [-Werror])
SHM_SWITCH([asan], [build with AddressSanitizer and UndefinedBehaviorSanitizer],
	[-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer])
SHM_SWITCH([tsan], [build with ThreadSanitizer], [-fsanitize=thread -Wno-tsan])
SHM_SWITCH([debug], [check invariants, and trace with FI_LOG_LEVEL=debug], [-DENABLE_DEBUG])
AS_IF([test "$enable_debug" = yes], [CFLAGS="$CFLAGS -Og"])
AC_SUBST([MODE_FLAGS])
dnl A poll may run on a task's small stack. Sanitizers pad each frame.
AS_CASE(["$MODE_FLAGS $CFLAGS"], [*-fsanitize*], [], [AC_SUBST([FRAME_LIMIT], [-Wframe-larger-than=3072])])

AC_ARG_ENABLE([lto], [AS_HELP_STRING([--disable-lto], [build without link-time optimisation])])
dnl clang needs a linker plugin for it, which may not be installed.
AC_CHECK_DECL([__clang__], [enable_lto=${enable_lto:-no}])
AS_IF([test "$enable_lto" != no], [AC_SUBST([LTO_FLAGS], [-flto])])

AC_ARG_WITH([python], [AS_HELP_STRING([--without-python], [leave the Python package out])])
AS_IF([test "$with_python" != no], [PKG_CHECK_MODULES([PYTHON], [python3 >= 3.9], [with_python=yes],
	[AS_IF([test "$with_python" = yes], [AC_MSG_ERROR([Python's headers are missing: install python3-dev])])
	AC_MSG_WARN([leaving the Python package out: it needs the headers of Python 3.9 or later (python3-dev)])])])
AM_CONDITIONAL([WITH_PYTHON], [test "$with_python" = yes])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
