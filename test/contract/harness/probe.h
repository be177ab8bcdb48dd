/* A node's AV, links, events, resources and log. */
#ifndef HARNESS_PROBE_H
#define HARNESS_PROBE_H

#include "contract/harness/node.h"

fi_addr_t insert_name(struct node *node, const union name *name);
fi_addr_t insert_peer(struct node *node, const struct node *peer);
int remove_peer(struct node *node, fi_addr_t addr);
int reset_peer(struct node *node, fi_addr_t addr);

/* An address that refuses connections, and that nothing else can take while the test runs. */
union name closed_address(void);

/*
 * Inserts each node into the other's AV, passes a message each way and checks the path.
 * Returns the peer's index at the node.
 */
fi_addr_t link_up_at(struct site site, struct node *node, struct node *peer);
#define link_up(node, peer) link_up_at(HERE, node, peer)

uint64_t peer_value(struct node *node, fi_addr_t addr, enum fi_tide_peer_key key);
#define expect_path(node, addr) CHECK_EQ(peer_value(node, addr, FI_TIDE_PEER_PATH), expected_path())

/* The node's next event, which must be of that type; 0 is an error entry. */
const struct event *expect_event_at(struct site site, struct node *node, uint32_t type);
#define expect_event(node, type) expect_event_at(HERE, node, type)
#define expect_notice(node, type) (&expect_event(node, type)->notice)

/* Drives progress for QUIET_MS, after which no event or stray completion may be left unseen. */
void expect_quiet_at(struct site site, struct node *node);
#define expect_quiet(node) expect_quiet_at(HERE, node)

/* What the node's process holds. Under a sanitizer, only `heap` tells freed memory from used. */
struct usage {
	size_t descriptors;
	size_t mappings; /* shared ones: the allocator's come and go */
	size_t threads;
	size_t resident, heap; /* bytes */
	uint64_t cpu_ms;
};
struct usage usage_of(struct node *node); /* NULL is this process */

/* Keeps what the provider logs from now on, at every level, in the node's process or in this. */
void log_capture(struct node *node);
void log_clear(struct node *node);

/* The number of captured lines, or of warnings alone, that contain the text. */
size_t log_count(struct node *node, const char *text);
size_t log_warnings(struct node *node, const char *text);

/* Diverts a peer's standard error into a file, whose descriptor here outlives the peer. */
int stderr_capture(struct node *node);

/* The file must be empty, or hold one line of tide's own, which contains the text. */
void expect_no_alert_at(struct site site, int file);
void expect_alert_at(struct site site, int file, const char *text);
#define expect_no_alert(file) expect_no_alert_at(HERE, file)
#define expect_alert(file, text) expect_alert_at(HERE, file, text)

#endif
