/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/select.h"

#include "base/compiler.h"
#include "base/text.h"
#include "os/small_file.h"
#include "os/support.h"
#include "util/abi.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define FIRST_RENDER_NODE 128
#define RENDER_NODES 16

enum shm_selection shm_selection_in(const char *providers)
{
	bool named = false;
	bool others = false;

	if (!providers || providers[strspn(providers, " ")] == '^')
		return SHM_NOT_SELECTED;
	for (const char *at = providers; *at; at += *at == ',') {
		const char *name = at;
		size_t len = strcspn(at, ",");

		at += len;
		len = text_trim(&name, len);
		if (len == strlen("shm") && !strncasecmp(name, "shm", len))
			named = true;
		else
			others |= len > 0;
	}
	if (!named)
		return SHM_NOT_SELECTED;
	return others ? SHM_SELECTED : SHM_SELECTED_ALONE;
}

static bool is_nvidias(const char *render_node)
{
	char path[64];
	char vendor[16];

	snprintf(path, sizeof(path), "/sys/class/drm/%s/device/vendor", basename(render_node));
	os_read_small_file(path, vendor, sizeof(vendor));
	return !strcmp(vendor, "0x10de\n");
}

bool shm_node_has_unreachable_accelerator(void)
{
	static const char *const devices[] = { "/dev/kfd", "/dev/neuron0", "/dev/accel",
					       "/dev/hl0" };
	const char *wanted = getenv("FI_SHM_CUDA");
	bool cuda = false;
	char render_node[32];

	if (wanted)
		text_to_bool(wanted, &cuda);
	if (!cuda && (!access("/dev/nvidiactl", F_OK) || !access("/dev/nvidia0", F_OK)))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		if (!access(devices[i], F_OK))
			return true;
	for (int minor = FIRST_RENDER_NODE; minor < FIRST_RENDER_NODE + RENDER_NODES; minor++) {
		snprintf(render_node, sizeof(render_node), "/dev/dri/renderD%d", minor);
		if (!access(render_node, F_OK) && !(cuda && is_nvidias(render_node)))
			return true;
	}
	return false;
}

/* Every core has lnx from 2.0 on. Before, only efa sits on shm, and it needs its device. */
static bool core_has_older_peer_api(uint32_t core_version)
{
	return core_version < ABI_PEER_SINCE &&
	       (core_version >= ABI_2_0 || !access("/sys/module/efa", F_OK));
}

const char *shm_reason_not_to_register(uint32_t core_version)
{
	const char *want = getenv("FI_SHM_USE_BUILTIN");
	const char *missing = os_missing_support();
	bool use_builtin;

	if (missing)
		return missing;
	if (want && text_to_bool(want, &use_builtin))
		return use_builtin ? "FI_SHM_USE_BUILTIN is set" : NULL;
	if (shm_selection_in(getenv("FI_PROVIDER")) != SHM_NOT_SELECTED)
		return NULL;
	if (shm_node_has_unreachable_accelerator())
		return "FI_PROVIDER does not name shm, and this node has an accelerator whose "
		       "memory only the built-in can move";
	if (core_has_older_peer_api(core_version))
		return "FI_PROVIDER does not name shm, and this libfabric's lnx or efa uses a peer "
		       "API from before 2.3";
	return NULL;
}
