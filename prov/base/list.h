/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A circular, doubly linked, intrusive list. An unlinked node points at itself. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include "base/compiler.h"

struct list {
	struct list *next;
	struct list *prev;
};

#define list_first(head, type, member) container_of((head)->next, type, member)

/* The body may unlink the current node, and no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name. */
#define list_for_each(node, head)                                                              \
	for (struct list *node = (head)->next, *node##_after = (node)->next; (node) != (head); \
	     (node) = node##_after, node##_after = (node)->next)

/* NOLINTEND(bugprone-macro-parentheses) */

static inline void list_init(struct list *node)
{
	node->next = node;
	node->prev = node;
}

static inline bool list_empty(const struct list *head)
{
	return head->next == head;
}

static inline bool list_linked(const struct list *node)
{
	return node->next != node;
}

static inline void list_append(struct list *head, struct list *node)
{
	struct list *last = head->prev;

	node->next = head;
	node->prev = last;
	last->next = node;
	head->prev = node;
}

/* For a node that is about to be freed, or linked elsewhere. */
static inline void list_cut(const struct list *node)
{
	struct list *prev = node->prev;
	struct list *next = node->next;

	ASSERT(prev->next == node && next->prev == node);
	prev->next = next;
	next->prev = prev;
}

/* Drops the nodes before this one, without looking at them. */
static inline void list_cut_before(struct list *head, struct list *node)
{
	head->next = node;
	node->prev = head;
}

/* Harmless on a node that is not linked. */
static inline void list_remove(struct list *node)
{
	list_cut(node);
	list_init(node);
}

static inline void list_move(struct list *head, struct list *node)
{
	list_cut(node);
	list_append(head, node);
}

/* Moves all nodes of one list to the end of another. */
static inline void list_splice(struct list *head, struct list *from)
{
	if (list_empty(from))
		return;
	from->next->prev = head->prev;
	head->prev->next = from->next;
	from->prev->next = head;
	head->prev = from->prev;
	list_init(from);
}

#endif
