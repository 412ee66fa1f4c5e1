# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""The Python package's two extension modules. Each has its part of the provider built in."""

from __future__ import annotations

import re
import subprocess
from pathlib import Path

from setuptools import Extension, setup


def files(*folders: str, ending: str = "c") -> list[str]:
    return sorted(str(path) for folder in folders for path in Path(folder).rglob(f"*.{ending}"))


def module(name: str, sources: list[str], flags: list[str]) -> Extension:
    return Extension(
        f"fi_shm.{name}",
        sources,
        include_dirs=["include", "prov"],
        define_macros=[("_GNU_SOURCE", "1")],
        depends=files("include", "prov", "python/native", ending="h"),
        extra_compile_args=["-std=gnu11", "-pthread", "-fvisibility=hidden", "-fno-tree-vectorize", *flags],
        extra_link_args=["-pthread", "-Wl,-z,now"],
        libraries=["dl"],
    )


segments = files("prov/base", "prov/os", "prov/segment")
modules = [module("_segment", [*segments, "python/native/segment.c"], [])]

# Connections need libfabric's headers, and never its library.
fabric = subprocess.run(
    "pkg-config --cflags 'libfabric >= 1.17'", shell=True, capture_output=True, text=True, check=False
)
if not fabric.returncode:
    left_out = {"prov/segment/library.c", "prov/shm/api/plugin.c", "python/native/segment.c"}
    sources = [path for path in files("prov", "python/native") if path not in left_out]
    modules.append(module("_transport", sources, fabric.stdout.split()))

version = re.findall(r"m4_define\(\[shm_m..or\], \[(\d+)\]\)", Path("configure.ac").read_text())
setup(version=".".join([*version, "0"]), ext_modules=modules)
