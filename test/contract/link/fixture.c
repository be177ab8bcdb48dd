#include "contract/link/fixture.h"

struct pair pair_link(struct node *self, struct node *peer)
{
	CHECK_EQ(link_up(self, peer), 0);
	expect_up(self);
	expect_up(peer);
	return (struct pair){self, peer};
}

struct pair pair_up(void)
{
	struct node *self = node_open(CONFIG(.notices = true));

	return pair_link(self, node_spawn(CONFIG(.notices = true)));
}

void short_timeouts(void)
{
	setting_ms("FI_TIDE_LINK_PING_MS", PING_MS);
	setting_ms("FI_TIDE_LINK_TIMEOUT_MS", SHORT_MS);
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", SHORT_MS);
}

uint64_t state_of(struct node *node, fi_addr_t addr)
{
	return peer_value(node, addr, FI_TIDE_PEER_STATE);
}

const struct fi_tide_notice *expect_up_at(struct site site, struct node *node)
{
	return &expect_event_at(site, node, FI_TIDE_EVENT_LINK_UP)->notice;
}

const struct fi_tide_notice *expect_down_at(struct site site, struct node *node, int cause)
{
	const struct event *event = expect_event_at(site, node, FI_TIDE_EVENT_LINK_DOWN);

	check_equal_at(site, "the cause", event->notice.cause, cause);
	return &event->notice;
}

void expect_unreachable_at(struct site site, struct op *op)
{
	if (!expect_error_at(site, op, FI_EHOSTUNREACH)->entry.prov_errno)
		fail_at(site, "the error has no cause");
}

void expect_working_at(struct site site, struct pair pair)
{
	exchange_at(site, pair.self, 0, pair.peer, SMALL);
	exchange_at(site, pair.peer, 0, pair.self, SMALL);
	exchange_at(site, pair.self, 0, pair.peer, LARGE);
	exchange_at(site, pair.peer, 0, pair.self, LARGE);
}

void expect_undisturbed(struct pair pair, uint64_t epoch)
{
	expect_working(pair);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH), epoch);
	expect_quiet(pair.self);
	expect_quiet(pair.peer);
}

static void expect_credits_from(struct node *sender, struct node *receiver, uint64_t spent)
{
	uint64_t window = peer_value(sender, 0, FI_TIDE_PEER_TX_WINDOW), left;

	CHECK_TRUE(window > spent);
	CHECK_EQ(peer_value(receiver, 0, FI_TIDE_PEER_RX_WINDOW), window);
	AWAIT((left = peer_value(sender, 0, FI_TIDE_PEER_TX_CREDITS)) ==
	      peer_value(receiver, 0, FI_TIDE_PEER_RX_CREDITS));
	CHECK(left <= window && window - left <= spent, "%ju of a window of %ju are left",
	      (uintmax_t) left, (uintmax_t) window);
}

void expect_credits(struct pair pair, uint64_t spent)
{
	expect_credits_from(pair.self, pair.peer, spent);
	expect_credits_from(pair.peer, pair.self, spent);
}

void expect_released(struct node *node, const struct usage *before)
{
	AWAIT(usage_of(node).descriptors <= before->descriptors);
	AWAIT(usage_of(node).mappings <= before->mappings);
}

struct op *stall_bulk_from(struct node *sender, struct node *receiver, uint64_t tag)
{
	struct xfer bulk = {.tag = tag, .size = BULK};
	uint64_t unexpected = peer_value(receiver, 0, FI_TIDE_PEER_RX_UNEXPECTED);
	struct op *receive;

	post_send(sender, bulk);
	AWAIT(peer_value(receiver, 0, FI_TIDE_PEER_RX_UNEXPECTED) > unexpected);
	node_stop(sender);
	receive = post_recv(receiver, bulk);
	expect_pending(receive);
	return receive;
}
