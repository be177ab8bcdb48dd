/*
 * A hub and two peers keep checked messages, RMA and atomics going, while peers are killed and the
 * fabric is cut. Only what was under way with a killed peer may fail.
 */
#include <stdio.h>
#include <stdlib.h>

#include "devices.h"

#define PEERS 2
#define REGION_SIZE (256 * KIB)
#define COUNTER_KEY 1

/* A queue pair outlasts about half of the outages that are timed. */
#define OUTAGE_MAX_MS 8000

/* A peer is the hub's index of the same number, and knows the hub as 0. */
struct seat {
	struct node *node;
	struct stream out, in;
	struct region *region; /* the hub's */
	uint64_t epoch;
};

static struct node *hub;
static struct seat seats[PEERS];
static struct region *counter;
static uint64_t dice = 1, additions, messages, kills, outages, failovers;

static fi_addr_t index_of(const struct seat *seat)
{
	return (fi_addr_t) (seat - seats);
}

static void begin(struct seat *seat)
{
	fi_addr_t index = index_of(seat);

	insert_peer(seat->node, hub);
	exchange(seat->node, 0, hub, SMALL);
	seat->epoch = peer_value(hub, index, FI_TIDE_PEER_EPOCH);
	seat->out = (struct stream){hub, seat->node, index, .random = random_next(&dice)};
	seat->in = (struct stream){seat->node, hub, .from = index, .random = random_next(&dice)};
}

static void load(void)
{
	for (struct seat *seat = seats; seat < seats + PEERS; seat++) {
		stream_step(&seat->out);
		stream_step(&seat->in);
	}
}

static bool all_are_on(enum fi_tide_path path)
{
	for (struct seat *seat = seats; seat < seats + PEERS; seat++) {
		if (peer_value(hub, index_of(seat), FI_TIDE_PEER_PATH) != path ||
		    peer_value(seat->node, 0, FI_TIDE_PEER_PATH) != path)
			return false;
	}
	return true;
}

/* The sends of a dead peer that promised delivery must have been received. */
static void settle_input(struct stream *stream)
{
	for (; stream->checked < stream->posted; stream->checked++) {
		struct op *send = stream->sends[stream->checked % STREAM_DEPTH];
		struct op *receive = stream->receives[stream->checked % STREAM_DEPTH];
		bool promised = send->done && send->xfer.flags & FI_DELIVERY_COMPLETE;

		if (promised || !op_wait(receive)->entry.err)
			expect_payload(receive, send->xfer.size, stream->checked);
		else
			expect_error(receive, FI_ECONNRESET);
		op_free(receive);
	}
}

static void settle_output(struct stream *stream)
{
	for (; stream->checked < stream->posted; stream->checked++) {
		struct op *send = stream->sends[stream->checked % STREAM_DEPTH];

		if (op_wait(send)->entry.err)
			expect_error(send, FI_ECONNRESET);
		op_free(send);
	}
}

static void replace(struct seat *seat)
{
	messages += seat->out.checked + seat->in.checked;
	node_kill(seat->node);
	settle_input(&seat->in);
	settle_output(&seat->out);
	node_restart(seat->node);
	begin(seat);
	kills++;
}

static void outage(void (*cut)(void), struct seat *victim)
{
	uint64_t until = now_ms() + random_below(&dice, OUTAGE_MAX_MS);
	bool timed = cut == cable_pull || random_below(&dice, 2);

	cut();
	AWAIT((load(), timed ? now_ms() >= until : all_are_on(FI_TIDE_PATH_TCP)));
	if (victim)
		replace(victim);
	fabric_heal();
	outages++;
	failovers += !timed;
}

/* One peer's write and addition are under way at the fault, and each must happen exactly once. */
static void survive_a_fault(struct seat *survivor, struct seat *other)
{
	struct xfer whole = {.size = REGION_SIZE, .seed = additions, .key = survivor->region->key};
	struct op *write = post_write(survivor->node, whole);
	struct op *add = post_fetch_add(
		survivor->node, XFER(.size = sizeof(additions), .data = 1, .key = COUNTER_KEY));
	struct op *read;
	size_t fault = random_below(&dice, 6);

	load();
	if (fault < 2)
		replace(other);
	else if (fault < 4)
		outage(fabric_cut, fault % 2 ? other : NULL);
	else
		outage(cable_pull, NULL);
	expect_done(write);
	expect_done(add);
	CHECK_EQ(*(uint64_t *) counter->bytes, ++additions);
	read = post_read(survivor->node, whole);
	expect_payload(read, whole.size, whole.seed);
	op_free(write);
	op_free(add);
	op_free(read);
	CHECK_EQ(peer_value(hub, index_of(survivor), FI_TIDE_PEER_EPOCH), survivor->epoch);
}

static void return_to_rdma(void)
{
	AWAIT((load(), all_are_on(FI_TIDE_PATH_VERBS)));
	for (struct seat *seat = seats; seat < seats + PEERS; seat++) {
		stream_run(&seat->out, random_below(&dice, 2 * STREAM_DEPTH));
		stream_run(&seat->in, random_below(&dice, 2 * STREAM_DEPTH));
	}
}

static void report(void)
{
	uint64_t checked = messages;

	for (const struct seat *seat = seats; seat < seats + PEERS; seat++)
		checked += seat->out.checked + seat->in.checked;
	printf("# %ju kills; %ju outages, %ju of them until a failover; %ju messages checked\n",
	       (uintmax_t) kills, (uintmax_t) outages, (uintmax_t) failovers, (uintmax_t) checked);
	fflush(stdout);
}

TEST(soak, kills_and_cable_pulls_lose_nothing)
{
	const char *wanted = getenv("TIDE_TEST_FAULTS");
	unsigned long faults = wanted ? strtoul(wanted, NULL, 10) : 0;
	size_t descriptors;

	CHECK(faults, "TIDE_TEST_FAULTS must be a number of faults");
	hub = spawn_on(0, CONFIG());
	counter = region_open(hub, sizeof(additions), REMOTE_ACCESS, COUNTER_KEY);
	*(uint64_t *) counter->bytes = 0;
	for (struct seat *seat = seats; seat < seats + PEERS; seat++) {
		seat->node = spawn_on(1, CONFIG());
		seat->region = region_open(hub, REGION_SIZE, REMOTE_ACCESS,
					   COUNTER_KEY + 1 + insert_peer(hub, seat->node));
		begin(seat);
	}
	return_to_rdma();
	descriptors = usage_of(hub).descriptors;

	for (unsigned long done = 0; done < faults; done++) {
		size_t survivor = random_below(&dice, PEERS);

		check_case("fault %lu", done);
		survive_a_fault(&seats[survivor], &seats[PEERS - 1 - survivor]);
		return_to_rdma();
		test_feed_watchdog();
		report();
	}

	for (struct seat *seat = seats; seat < seats + PEERS; seat++) {
		stream_finish(&seat->out);
		stream_finish(&seat->in);
	}
	AWAIT(usage_of(hub).descriptors <= descriptors);
}
