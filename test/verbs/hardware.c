/* Devices that differ from Soft-RoCE: in what they can do, and in how their pairs end. */
#include <arpa/inet.h>
#include <string.h>

#include "devices.h"
#include "feign.h"

/* Longer than tide waits for a device that has never reported a pair to be drained. */
#define BEYOND_UNREPORTED_MS 1500

#define FLOOD_COUNT 100 /* more than a pair has buffers of its own */

/* In this process, and free to use both devices. */
static struct node *open_on_both(void)
{
	need_emulator();
	setting("FI_TIDE_IFACE", NULL);
	return node_open(CONFIG(.notices = true, .host = "0.0.0.0"));
}

/* A peer on the second device dials this process at that address. */
static struct pair dialled_at(const char *address)
{
	struct node *self = open_on_both(), *peer = spawn_on(1, CONFIG());
	union name name = self->name;

	CHECK_EQ(inet_pton(AF_INET, address, &name.in.sin_addr), 1);
	insert_peer(self, peer);
	exchange(peer, insert_name(peer, &name), self, SMALL);
	return (struct pair){self, peer};
}

static void expect_device(struct pair pair, const char *name)
{
	exchange(pair.peer, 0, pair.self, SMALL);
	CHECK_TRUE(is_on(pair, FI_TIDE_PATH_VERBS));
	CHECK(!strcmp(feign_newest_device(), name), "the link is on %s", feign_newest_device());
}

TEST(choice, a_listener_passes_over_a_device_that_cannot_read)
{
	feign.without_reads = "rxe0";
	expect_device(dialled_at("192.0.2.1"), "rxe1");
}

TEST(choice, a_dialler_passes_over_the_device_of_its_route)
{
	struct node *self;

	feign.without_reads = "rxe1";
	self = open_on_both();
	expect_device(pair_link(self, spawn_on(1, CONFIG(.notices = true))), "rxe0");
}

/* Loopback has no device, and the second device's interface is listed first. */
TEST(choice, of_the_other_devices_the_most_able_is_taken)
{
	feign.without_windows = "rxe1";
	expect_device(dialled_at("127.0.0.1"), "rxe0");
}

static struct node *open_on_first(void)
{
	need_emulator();
	setting("FI_TIDE_IFACE", "veth0");
	return node_open(CONFIG(.notices = true, .host = "192.0.2.1"));
}

static void flood_from(struct node *sender, struct node *receiver)
{
	struct flood flood = {.size = 4 * KIB, .limit = FLOOD_COUNT};

	flood_all(sender, &flood);
	for (uint64_t number = 0; number < flood.limit; number++)
		flood_expect(receiver, ANY, flood.size, number);
}

/* The third link takes a second context, and the last takes over the buffers of a dead one. */
TEST(hardware, links_have_buffers_of_their_own_on_a_device_without_an_srq)
{
	struct node *self, *first, *second;
	size_t pinned;

	feign.without_srq = feign.few_completions = "rxe0";
	self = open_on_first();
	first = spawn_on(1, CONFIG());
	second = spawn_on(1, CONFIG());
	link_up(self, first);
	link_up(self, second);
	link_up(self, spawn_on(1, CONFIG()));
	flood_from(first, self);

	pinned = pinned_bytes(self);
	node_restart(first);
	AWAIT(feign.destroyed && pinned_bytes(self) < pinned);
	exchange(first, insert_peer(first, self), self, SMALL);
	flood_from(first, self);
	flood_from(second, self);
	expect_working(((struct pair){self, first}));
	CHECK_TRUE(is_on((struct pair){self, first}, FI_TIDE_PATH_VERBS));
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_RESUMES), 0);
}

TEST(hardware, a_halted_pair_is_destroyed_only_once_it_is_drained)
{
	struct node *self, *first, *second;
	uint64_t halted_ms;

	feign.scripts_events = true;
	self = open_on_first();
	link_up(self, first = spawn_on(1, CONFIG()));
	link_up(self, second = spawn_on(1, CONFIG()));
	/* So that the provider knows this device to raise the event. */
	node_kill(first);
	AWAIT(feign.halted == 1);
	feign_last_wqe();
	AWAIT(feign.destroyed == 1);

	node_kill(second);
	AWAIT(feign.halted == 2);
	halted_ms = now_ms();
	AWAIT(now_ms() - halted_ms > BEYOND_UNREPORTED_MS);
	CHECK_EQ(feign.destroyed, 1);
	feign_last_wqe();
	AWAIT(feign.destroyed == 2);
}

/* A second link shows that the first one's failed calls are enough to give up the device. */
static void survive_removal(bool announced)
{
	struct node *self, *other;
	struct stream in;
	struct pair pair;
	struct usage before;
	uint64_t epoch;

	feign.scripts_events = true;
	self = open_on_first();
	pair = (struct pair){self, spawn_on(1, CONFIG())};
	link_up(self, pair.peer);
	epoch = peer_value(self, 0, FI_TIDE_PEER_EPOCH);
	before = usage_of(self);
	link_up(self, other = spawn_on(1, CONFIG()));
	in = (struct stream){pair.peer, self, .random = 1};
	stream_step(&in);

	feign_removal(announced);
	if (!announced)
		node_kill(other);
	AWAIT(peer_value(self, 0, FI_TIDE_PEER_RESUMES));
	if (announced)
		node_kill(other);
	stream_finish(&in);
	load_until_on(pair, FI_TIDE_PATH_VERBS);
	CHECK_EQ(peer_value(self, 0, FI_TIDE_PEER_EPOCH), epoch);
	AWAIT(usage_of(self).descriptors == before.descriptors);
}

TEST(hardware, a_removed_device_loses_nothing_and_leaks_no_descriptor)
{
	survive_removal(true);
}

TEST(hardware, a_device_whose_calls_fail_is_given_up)
{
	survive_removal(false);
}
