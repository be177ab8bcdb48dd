/* Targets that make no call: the service thread serves their regions, and lets go when told. */
#include <string.h>

#include "contract/harness/fixture.h"

#define KEY 1
#define FILLER 0x5a

/* The linger is long, so nothing else would serve the peer before the test's deadline. */
static struct pair with_passive_peer(struct config config)
{
	setting("FI_TIDE_PASSIVE_TARGETS", NULL);
	return pair_apart(config);
}

static void access_in_every_way(struct node *self, fi_addr_t addr, const struct region *region)
{
	static const size_t sizes[] = {8, 4 * LARGE};
	struct op *add;
	uint64_t before, after;

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		struct xfer xfer = {.addr = addr, .size = sizes[i], .seed = i + 1, .key = KEY};

		expect_done(post_write(self, xfer));
		CHECK_TRUE(payload_matches(region->bytes, xfer.size, xfer.seed));
		expect_payload(post_read(self, xfer), xfer.size, xfer.seed);
	}
	add = post_fetch_add(self, XFER(.addr = addr, .size = 8, .data = 3, .key = KEY));
	expect_done(add);
	memcpy(&before, add->buffer, sizeof(before));
	memcpy(&after, region->bytes, sizeof(after));
	CHECK_EQ(after, before + 3);
}

TEST(passive, accesses_finish_under_every_threading_and_progress_model)
{
	for (unsigned model = 0; model < 4; model++) {
		struct pair pair = with_passive_peer(
			CONFIG(.threading = model & 1 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN,
			       .progress = model & 2 ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL));
		struct region *region = region_open(pair.peer, 4 * LARGE, REMOTE_ACCESS, KEY);

		check_case("model %u", model);
		for (unsigned phase = 0; phase < 2; phase++) {
			node_hold(pair.peer, true);
			access_in_every_way(pair.self, 0, region);
			node_hold(pair.peer, false);
			exchange(pair.self, 0, pair.peer, SMALL);
		}
		nodes_close_all();
	}
}

TEST(passive, an_endpoint_that_is_newer_than_the_region_serves_it_over_a_new_link)
{
	struct config config = {.threading = FI_THREAD_SAFE};
	struct pair pair = with_passive_peer(config);
	struct region *region = region_open(pair.peer, 4 * LARGE, REMOTE_ACCESS, KEY);
	struct node *newer;

	config.beside = pair.peer;
	newer = node_open(config);
	node_hold(newer, true);
	access_in_every_way(pair.self, insert_peer(pair.self, newer), region);
}

TEST(passive, the_setting_leaves_accesses_to_the_target)
{
	struct pair pair;
	struct op *write;

	setting("FI_TIDE_PASSIVE_TARGETS", "no");
	pair = pair_apart(CONFIG());
	region_open(pair.peer, SMALL, REMOTE_ACCESS, KEY);
	node_hold(pair.peer, true);
	write = post_write(pair.self, XFER(.size = SMALL, .key = KEY));
	drive_for(5 * QUIET_MS);
	CHECK_TRUE(!write->done);
	node_hold(pair.peer, false);
	expect_done(write);
}

/* A long transfer whose first bytes the peer's service thread has moved. It goes on moving more. */
struct flight {
	struct pair pair;
	struct region *region;
	struct op *op;
};

static struct flight take_off(enum op_kind kind)
{
	struct flight flight = {.pair = with_passive_peer(CONFIG())};
	struct xfer xfer = {.size = BULK, .seed = 1, .key = KEY};

	flight.region = region_open(flight.pair.peer, BULK, REMOTE_ACCESS, KEY);
	memset(flight.region->bytes, FILLER, BULK);
	node_hold(flight.pair.peer, true);
	flight.op = op_post(op_new(flight.pair.self, kind, xfer));
	if (kind == OP_READ)
		AWAIT(!op_blank(flight.op, 0, 8));
	else
		AWAIT(peer_value(flight.pair.peer, 0, FI_TIDE_PEER_RX_BYTES) >= BULK);
	return flight;
}

/* Nothing holds the transfer back, so it may have finished first. */
static void expect_ended(struct op *op, int err)
{
	if (op_wait(op)->entry.err)
		expect_error(op, err);
}

TEST(passive, a_region_that_is_closed_in_flight_is_touched_no_more)
{
	for (enum op_kind kind = OP_WRITE; kind <= OP_READ; kind++) {
		struct flight flight = take_off(kind);

		region_close(flight.region);
		memset(flight.region->bytes, 0, BULK);
		expect_ended(flight.op, FI_EACCES);
		expect_error(post_read(flight.pair.self, XFER(.size = 8, .key = KEY)), FI_EACCES);
		CHECK_TRUE(bytes_are(flight.region->bytes, BULK, 0));
		if (kind == OP_READ && !flight.op->result.entry.err)
			CHECK_TRUE(bytes_are(flight.op->buffer, BULK, FILLER));
		nodes_close_all();
	}
}

TEST(passive, P4_P7_an_initiator_removes_its_target_in_flight)
{
	struct flight flight = take_off(OP_READ);

	node_stop(flight.pair.peer);
	CHECK_OK(remove_peer(flight.pair.self, 0));
	op_erase(flight.op);
	expect_ended(flight.op, FI_ECANCELED);
	node_continue(flight.pair.peer);
	expect_done(post_read(flight.pair.self,
			      XFER(.addr = insert_peer(flight.pair.self, flight.pair.peer),
				   .size = 8, .key = KEY)));
	CHECK_TRUE(op_blank(flight.op, 0, BULK));
}

TEST(passive, P3_P7_a_target_removes_a_sender_whose_message_the_service_thread_is_taking)
{
	struct pair pair = with_passive_peer(CONFIG());
	struct op *receive, *send;

	region_open(pair.peer, SMALL, REMOTE_ACCESS, KEY);
	node_hold(pair.peer, true);
	receive = post_recv(pair.peer, XFER(.size = BULK));
	send = post_send(pair.self, XFER(.size = BULK, .seed = 1));
	AWAIT(peer_value(pair.peer, 0, FI_TIDE_PEER_RX_MATCHED));
	CHECK_OK(remove_peer(pair.peer, 0));
	op_erase(receive);
	expect_ended(send, FI_ECONNRESET);
	expect_done(post_read(pair.self, XFER(.size = 8, .key = KEY)));
	node_hold(pair.peer, false);
	expect_ended(receive, FI_ECANCELED);
	CHECK_TRUE(op_blank(receive, 0, BULK));
}
