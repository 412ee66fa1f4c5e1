# `make rpm` defines release_version.
%{!?python3_sitearch: %global python3_sitearch %{_prefix}/lib/python3/dist-packages}

Name: libfabric-shm
Version: %{release_version}
Release: 1%{?dist}
Summary: Shared-memory provider plugin for libfabric
License: BSD-2-Clause OR GPL-2.0-only
Source: %{name}-%{version}.tar.gz
BuildRequires: gcc, make, pkgconfig(libfabric) >= 1.17, pkgconfig(python3) >= 3.9

%description
Takes the place of libfabric's built-in shm provider. It comes with libfi_shm,
a library of named shared-memory segments, with the fi_shm command, and with
the Python package fi_shm.

%prep
%setup -q

%build
%configure
%make_build

%install
%make_install pythondir=%{python3_sitearch}

%post -p /sbin/ldconfig
%postun -p /sbin/ldconfig

%files
%license COPYING
%doc README.md NEWS docs
%{_bindir}/fi_shm
%{_libdir}/libfabric/libshm-fi.so
%{_libdir}/libfabric/libfi_shm_mpi.so
%{_libdir}/libfi_shm.so*
%{_libdir}/pkgconfig/fi_shm.pc
%{_libdir}/cmake/fi_shm
%{_includedir}/fi_shm
%{_datadir}/modulefiles/libfabric-shm
%{_mandir}/man?/*
%{python3_sitearch}/*
