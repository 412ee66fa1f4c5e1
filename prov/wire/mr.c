/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "wire/mr.h"

struct wire_mr *wire_mr_level(struct wire_mr_view *view, uint32_t level)
{
	const size_t size = WIRE_MR_LEVEL_SIZE(level);
	struct wire_mr *slots = view->levels[level];

	if (slots)
		return slots;
	slots = level ? os_map_part(view->ref, size, size) : view->table->first_level;
	if (slots && !os_reserve(slots, size))
		view->levels[level] = slots;
	else if (slots && level)
		os_unmap_part(slots, size);
	return view->levels[level];
}

void wire_mr_view_destroy(const struct wire_mr_view *view)
{
	for (uint32_t level = 1; level < WIRE_MR_LEVELS && view->levels[level]; level++)
		os_unmap_part(view->levels[level], WIRE_MR_LEVEL_SIZE(level));
}
