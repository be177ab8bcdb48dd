/* Intrusive circular lists. A node that is on no list points to itself. */
#ifndef TIDE_UTIL_LIST_H
#define TIDE_UTIL_LIST_H

#include "util/base.h"

struct tide_list {
	struct tide_list *next;
	struct tide_list *prev;
};

static inline void tide_list_init(struct tide_list *list)
{
	list->next = list;
	list->prev = list;
}

static inline bool tide_list_empty(const struct tide_list *list)
{
	return list->next == list;
}

static inline bool tide_list_linked(const struct tide_list *node)
{
	return node->next != node;
}

static inline void tide_list_append(struct tide_list *list, struct tide_list *node)
{
	struct tide_list *last = list->prev;

	node->next = list;
	node->prev = last;
	last->next = node;
	list->prev = node;
}

/* For a node that is about to be freed or appended elsewhere. */
static inline void tide_list_unlink(struct tide_list *node)
{
	node->prev->next = node->next;
	node->next->prev = node->prev;
}

/* Harmless on a node that is on no list. */
static inline void tide_list_remove(struct tide_list *node)
{
	tide_list_unlink(node);
	tide_list_init(node);
}

/* Hands all of `from` to the uninitialised list `to`. */
static inline void tide_list_move(struct tide_list *to, struct tide_list *from)
{
	tide_list_append(from, to);
	tide_list_remove(from);
}

static inline size_t tide_list_length(const struct tide_list *list)
{
	size_t length = 0;

	for (const struct tide_list *node = list->next; node != list; node = node->next)
		length++;
	return length;
}

static inline void *tide_list_item(const struct tide_list *list, struct tide_list *node,
				   size_t offset)
{
	return node == list ? NULL : (char *) node - offset;
}

/* NULL for an empty list. */
#define tide_list_first(list, type, member)                                                        \
	((type *) tide_list_item(list, (list)->next, offsetof(type, member)))

#define tide_list_after(list, item, type, member)                                                  \
	((type *) tide_list_item(list, (item)->member.next, offsetof(type, member)))

/* The body may remove or free `item`, but no other. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` form a declaration */
#define tide_list_each(type, item, list, member)                                                   \
	for (type *item = tide_list_first(list, type, member), *item##_next = NULL;                \
	     item && (item##_next = tide_list_after(list, item, type, member), true);              \
	     item = item##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
