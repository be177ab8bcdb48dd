/* What the tests of links, credits and faults share. */
#ifndef LINK_FIXTURE_H
#define LINK_FIXTURE_H

#include "contract/harness/harness.h"

/* A timeout that is meant to expire, yet leaves a busy machine time for a handshake. */
#define SHORT_MS 500
#define PING_MS 40
#define BEYOND_TIMEOUTS_MS (2 * SHORT_MS + 200)

/* Lingers: one that is meant to expire, and one within which a held peer takes its input in. */
#define EXPIRING_LINGER_MS 200
#define SHORT_LINGER_MS 2000

/* Each is index 0 at the other. */
struct pair {
	struct node *self, *peer;
};

/* Links two nodes that have notices on, and takes the first notice of each. */
struct pair pair_link(struct node *self, struct node *peer);

/* The same, for a new node here and one in another process. */
struct pair pair_up(void);

void short_timeouts(void);
uint64_t state_of(struct node *node, fi_addr_t addr);

const struct fi_tide_notice *expect_up_at(struct site site, struct node *node);
const struct fi_tide_notice *expect_down_at(struct site site, struct node *node, int cause);
#define expect_down(node, cause) expect_down_at(HERE, node, cause)
#define expect_up(node) expect_up_at(HERE, node)

/* The operation must fail as one does whose link never came up. */
void expect_unreachable_at(struct site site, struct op *op);
#define expect_unreachable(op) expect_unreachable_at(HERE, op)

/* A small and a large message each way. */
void expect_working_at(struct site site, struct pair pair);
#define expect_working(pair) expect_working_at(HERE, pair)

/* The link is still up in that epoch, and neither side has heard otherwise. */
void expect_undisturbed(struct pair pair, uint64_t epoch);

/* Both sides agree on each window, and on what is left of it, which is all but `spent` at most. */
void expect_credits(struct pair pair, uint64_t spent);

/* Waits for the process to hold no more descriptors and mappings than it did. */
void expect_released(struct node *node, const struct usage *before);

/* Leaves a send of BULK bytes matched, and its sender unable to finish it. Returns the receive. */
struct op *stall_bulk_from(struct node *sender, struct node *receiver, uint64_t tag);

#endif
