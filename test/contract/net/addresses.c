/* A5: a peer is the same peer by whichever of its addresses it is inserted or dialled. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "contract/net/hosts.h"

#define DESCRIPTORS_SEARCHED 256

/* Where the node under test is, seen from a peer on host 0. */
static const struct place {
	const char *transports;
	int host;
	enum fi_tide_path path;
} places[] = {
	{"shm,tcp", 0, FI_TIDE_PATH_SHM},
	{"tcp", 0, FI_TIDE_PATH_TCP},
	{"shm,tcp", 1, FI_TIDE_PATH_TCP},
};
#define EACH_PLACE(place)                                                                          \
	for (const struct place *(place) = places; (place) < places + COUNT_OF(places); (place)++)

/* Two new nodes that listen on all addresses. Only the peer knows the other. */
static struct pair unlinked_pair(const struct place *place, const char *what)
{
	struct pair pair;

	check_case("%s, %s, host %d", what, place->transports, place->host);
	setting("FI_TIDE_TRANSPORTS", place->transports);
	pair.self = host_spawn(place->host);
	pair.peer = host_spawn(0);
	insert_peer(pair.peer, pair.self);
	return pair;
}

static void part(struct pair pair)
{
	node_close(pair.self);
	node_close(pair.peer);
}

static fi_addr_t insert_at(struct pair pair, const char *ip)
{
	union name name = pair.peer->name;

	CHECK_EQ(inet_pton(AF_INET, ip, &name.in.sin_addr), 1);
	return insert_name(pair.self, &name);
}

/* The peer's next message matches a receive that is directed at that index. Returns its source. */
static fi_addr_t expect_directed(struct pair pair, fi_addr_t addr)
{
	struct op *receive = post_recv(pair.self, XFER(.addr = addr, .size = SMALL));

	post_send(pair.peer, XFER(.size = SMALL, .seed = 1));
	return expect_payload(receive, SMALL, 1)->source;
}

static void expect_purged_by_removal(struct pair pair, fi_addr_t addr)
{
	deliver(pair.peer, XFER(.tag = 9, .size = SMALL));
	CHECK_OK(remove_peer(pair.self, addr));
	expect_error(post_recv(pair.self, XFER(.addr = FI_ADDR_UNSPEC, .tag = 9, .flags = FI_PEEK)),
		     FI_ENOMSG);
}

static void expect_known_as(const struct place *place, const char *ip)
{
	enum {
		BEFORE_IT_DIALS,
		AFTER_IT_DIALS,
		BEFORE_WE_DIAL,
		WAYS
	};

	for (int way = 0; way < WAYS; way++) {
		struct pair pair = unlinked_pair(place, ip);

		if (way == AFTER_IT_DIALS)
			exchange(pair.peer, 0, pair.self, SMALL);
		CHECK_EQ(insert_at(pair, ip), 0);
		if (way == BEFORE_WE_DIAL)
			exchange(pair.self, 0, pair.peer, SMALL);
		CHECK_EQ(expect_directed(pair, 0), 0);
		exchange(pair.self, 0, pair.peer, LARGE);
		CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_PATH), place->path);
		CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH), 1);
		expect_purged_by_removal(pair, 0);
		part(pair);
	}
}

static const char hundred_addresses[] =
	"for n in $(seq 101 200); do echo address add 192.0.2.$n/24 dev first; done | ip -batch -";

TEST(netns, A5_a_peer_is_known_by_a_second_address_in_its_subnet)
{
	hosts_open(NULL);
	host_run(0, "ip address add 192.0.2.101/24 dev first");
	EACH_PLACE(place)
	expect_known_as(place, "192.0.2.101");
}

TEST(netns, A5_a_peer_is_known_by_the_last_of_a_hundred_addresses)
{
	hosts_open(NULL);
	host_run(0, hundred_addresses);
	EACH_PLACE(place)
	{
		expect_known_as(place, "192.0.2.200");
		test_feed_watchdog();
	}
}

/* Debian gives a host's own name this address. */
TEST(netns, A5_a_local_peer_is_known_by_any_loopback_address)
{
	hosts_open(NULL);
	EACH_PLACE(place)
	{
		if (!place->host)
			expect_known_as(place, "127.0.1.1");
	}
}

TEST(netns, A5_each_of_a_dozen_addresses_is_a_name_and_a_destination)
{
	static const char *const ips[] = {"192.0.2.1",	 "192.0.2.101", "192.0.2.102",
					  "192.0.2.103", "192.0.2.104", "192.0.2.105",
					  "192.0.2.106", "192.0.2.107", "192.0.2.108",
					  "192.0.2.109", "192.0.2.110", "192.0.2.111"};

	hosts_open(NULL);
	host_run(0, hundred_addresses);
	setting("FI_TIDE_TRANSPORTS", "shm,tcp");
	for (size_t i = 0; i < COUNT_OF(ips); i++) {
		struct pair pair = {node_spawn(host_config(0, ips[i], NULL)), host_spawn(0)};

		check_case("%s", ips[i]);
		CHECK_EQ(pair.self->name.in.sin_addr.s_addr, inet_addr(ips[i]));
		insert_peer(pair.peer, pair.self);
		exchange(pair.self, insert_at(pair, ips[i]), pair.peer, SMALL);
		CHECK_EQ(expect_directed(pair, 0), 0);
		expect_path(pair.self, 0);
		part(pair);
	}
}

/* The provider may close it meanwhile, which ThreadSanitizer would report as a race with fstat. */
static bool has_input(int fd)
{
	struct statx status;

	return !statx(fd, "", AT_EMPTY_PATH, STATX_TYPE, &status) && S_ISSOCK(status.stx_mode) &&
	       poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

/* The lookup takes the lock under which the provider has read, and so waits for it to have acted.
 */
static void await_quiet_sockets(struct node *node, void *unused)
{
	(void) unused;
	for (int fd = 3; fd < DESCRIPTORS_SEARCHED; fd++)
		SPIN_UNTIL(!has_input(fd));
	CHECK_EQ(fi_av_lookup(node->av, 0, NULL, &(size_t){0}), -FI_EINVAL);
}

/* The two run in turns, so the peer is stopped when its open is accepted, and cannot confirm. */
static void stop_before_the_confirmation(struct pair pair)
{
	struct deadline deadline = deadline_in(DEADLINE_MS);

	log_capture(pair.self);
	node_stop(pair.self);
	post_send(pair.peer, XFER(.tag = 1, .size = SMALL, .seed = 2));
	for (;;) {
		node_stop(pair.peer);
		node_continue(pair.self);
		node_call(pair.self, await_quiet_sockets, NULL, 0);
		if (log_count(pair.self, ": accepting"))
			break;
		node_stop(pair.self);
		node_continue(pair.peer);
		drive_for(2);
		deadline_check(HERE, &deadline, "the peer's open");
	}
	CHECK_EQ(log_count(pair.self, ": up"), 0);
}

TEST(netns, A5_a_peer_is_inserted_by_its_second_address_in_the_middle_of_the_handshake)
{
	hosts_open(NULL);
	EACH_PLACE(place)
	{
		struct pair pair = unlinked_pair(place, "before the confirmation");
		struct op *receive;

		stop_before_the_confirmation(pair);
		receive = post_recv(pair.self, XFER(.addr = insert_at(pair, "198.51.100.1"),
						    .tag = 1, .size = SMALL));
		node_continue(pair.peer);
		CHECK_EQ(expect_payload(receive, SMALL, 2)->source, 0);
		expect_purged_by_removal(pair, 0);
		part(pair);
	}
}

enum contact {
	IT_DIALS,
	WE_DIAL_THE_SECOND,
	WE_DIAL_BOTH,
	LINKED_BETWEEN_THE_INSERTS,
	CONTACTS
};

/* The peer is at indices 0 and 1, and receives that were posted early at both have matched. */
static struct pair inserted_twice(const struct place *place, enum contact contact)
{
	struct pair pair = unlinked_pair(place, "inserted twice");
	struct op *receives[3];

	check_case("%s, host %d, contact %d", place->transports, place->host, contact);
	CHECK_EQ(insert_at(pair, "192.0.2.1"), 0);
	if (contact == LINKED_BETWEEN_THE_INSERTS)
		exchange(pair.peer, 0, pair.self, SMALL);
	CHECK_EQ(insert_at(pair, "198.51.100.1"), 1);
	for (size_t i = 0; i < COUNT_OF(receives); i++)
		receives[i] = post_recv(pair.self, XFER(.addr = (i + 1) % 2, .size = SMALL));
	if (contact == WE_DIAL_THE_SECOND)
		exchange(pair.self, 1, pair.peer, SMALL);
	if (contact == WE_DIAL_BOTH) {
		node_stop(pair.peer);
		for (fi_addr_t addr = 0; addr < 2; addr++)
			post_send(pair.self,
				  XFER(.addr = addr, .tag = addr, .size = SMALL, .seed = addr));
		node_continue(pair.peer);
		for (uint64_t tag = 0; tag < 2; tag++)
			expect_payload(post_recv(pair.peer, XFER(.tag = tag, .size = SMALL)), SMALL,
				       tag);
	}
	for (size_t i = 0; i < COUNT_OF(receives); i++) {
		post_send(pair.peer, XFER(.size = SMALL, .seed = i));
		CHECK_TRUE(expect_payload(receives[i], SMALL, i)->source < 2);
	}
	return pair;
}

static void expect_either_index_to_serve(const struct place *place, enum contact contact,
					 fi_addr_t removed)
{
	struct pair pair = inserted_twice(place, contact);
	struct op *receive = post_recv(pair.self, XFER(.addr = removed, .tag = 7));
	fi_addr_t kept = !removed;

	expect_purged_by_removal(pair, removed);
	expect_error(receive, FI_ECANCELED);
	CHECK_EQ(expect_directed(pair, kept), kept);
	exchange(pair.self, kept, pair.peer, LARGE);

	CHECK_EQ(insert_at(pair, removed ? "198.51.100.1" : "192.0.2.1"), removed);
	CHECK_EQ(expect_directed(pair, removed), kept);
	exchange(pair.self, removed, pair.peer, LARGE);
	receive = post_recv(pair.self, XFER(.addr = removed, .tag = 7));
	node_kill(pair.peer);
	expect_error(receive, FI_ECONNRESET);
	node_close(pair.self);
	test_feed_watchdog();
}

TEST(netns, A5_a_peer_with_two_addresses_in_the_av_is_both_and_outlasts_either)
{
	hosts_open(NULL);
	EACH_PLACE(place)
	{
		for (enum contact contact = 0; contact < CONTACTS; contact++) {
			for (fi_addr_t removed = 0; removed < 2; removed++)
				expect_either_index_to_serve(place, contact, removed);
		}
	}
}

TEST(netns, A5_a_restarted_peer_that_is_dialled_by_its_second_index_is_watched_again)
{
	hosts_open(NULL);
	EACH_PLACE(place)
	{
		struct pair pair = inserted_twice(place, IT_DIALS);
		struct op *receive;

		node_close(pair.peer);
		AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_DOWN);
		node_restart(pair.peer);
		exchange(pair.self, 1, pair.peer, SMALL);
		AWAIT(state_of(pair.self, 0) == FI_TIDE_LINK_UP);
		receive = post_recv(pair.self, XFER(.addr = 1));
		node_kill(pair.peer);
		expect_error(receive, FI_ECONNRESET);
		node_close(pair.self);
	}
}

/* Each host has its own number for the cable, so a name's scope is wrong on the other. */
TEST(netns, A5_link_local_peers_link_by_either_hosts_scope)
{
	hosts_open(NULL);
	host_run(0, "ip link add name third index 50 type veth peer name far index 60\n"
		    "ip link set dev third up; ip address add fe80::1/64 dev third nodad");
	hosts_move(0, "far");
	host_run(1, "ip link set dev far up; ip address add fe80::2/64 dev far nodad");
	for (int translated = 0; translated < 2; translated++) {
		struct pair pair = {.self = node_spawn(host_config(0, "fe80::1%third", NULL))};
		union name name;

		check_case("with %s scope", translated ? "our" : "the peer's");
		pair.peer = node_spawn(host_config(1, "fe80::2%far", NULL));
		name = pair.self->name;
		if (translated)
			name.in6.sin6_scope_id = pair.peer->name.in6.sin6_scope_id;
		insert_name(pair.peer, &name);
		name = pair.peer->name;
		if (translated)
			name.in6.sin6_scope_id = pair.self->name.in6.sin6_scope_id;
		CHECK_EQ(expect_directed(pair, insert_name(pair.self, &name)), 0);
		expect_working(pair);
		part(pair);
	}
}
