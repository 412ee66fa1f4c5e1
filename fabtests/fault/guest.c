/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The plugin lives in other people's processes, with their signals, threads and descriptors. */
#include "node.h"
