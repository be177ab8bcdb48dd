/* FI_TIDE_ENCRYPT, as the network sees it. Each control shows what happens without the setting. */
#include <arpa/inet.h>
#include <limits.h>
#include <string.h>

#include "contract/cm/fixture.h"
#include "contract/net/hosts.h"
#include "contract/net/relay.h"

#define KEY "the tide turns at six"
#define ON_HERE "FI_TIDE_ENCRYPT is on here, and off there"
#define OFF_HERE "FI_TIDE_ENCRYPT is off here, and on there"

/* In a flow, a position within the first LARGE message, and well past its first frames. */
#define MIDWAY ((size_t) 200000)

static void expect_no_provider(const char *reason)
{
	struct fi_info *hints = hints_for(CONFIG()), *info = NULL;

	log_capture(NULL);
	CHECK_EQ(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &info), -FI_ENODATA);
	CHECK_TRUE(log_warnings(NULL, reason) > 0);
	fi_freeinfo(hints);
}

#ifdef HAVE_LIBSODIUM

static void encrypt_next(bool encrypted)
{
	check_case("%s", encrypted ? "encrypted" : "in plain text");
	setting("FI_TIDE_AUTH_KEY", KEY);
	setting("FI_TIDE_ENCRYPT", encrypted ? "yes" : "no");
}

static struct node *spawn_behind(struct relay *relay)
{
	return relay_attach(relay, node_spawn(CONFIG(.notices = true)));
}

static struct pair pair_behind(struct relay *relay)
{
	struct node *self = spawn_behind(relay);

	return pair_link(self, spawn_behind(relay));
}

/* Judges what has passed since the last call, which must include that many bytes. */
static void expect_hidden_at(struct site site, struct relay *relay, bool hidden, size_t bytes)
{
	if (atomic_exchange(&relay->bytes, 0) < bytes)
		fail_at(site, "the traffic went round the relay");
	if (!atomic_exchange(&relay->sightings, 0) != hidden)
		fail_at(site, "the relay %s read the payload", hidden ? "could" : "could not");
}
#define expect_hidden(relay, hidden, bytes) expect_hidden_at(HERE, relay, hidden, bytes)

static void send_secret(struct node *sender, struct node *receiver, size_t size)
{
	struct op *receive = post_recv(receiver, XFER(.size = size));

	expect_done(post_send(sender, XFER(.size = size, .seed = SECRET)));
	expect_payload(receive, size, SECRET);
}

static void pass_secrets(struct relay *relay, struct pair pair, bool encrypted)
{
	/* Gathered, written through, and not copied. */
	static const size_t sizes[] = {SMALL, 48 * KIB, LARGE};
	struct region *region = region_open(pair.peer, LARGE, REMOTE_ACCESS, 1);
	struct xfer whole = {.size = LARGE, .seed = SECRET, .key = region->key};

	for (size_t i = 0; i < COUNT_OF(sizes); i++) {
		send_secret(pair.self, pair.peer, sizes[i]);
		expect_hidden(relay, encrypted, sizes[i]);
		send_secret(pair.peer, pair.self, sizes[i]);
		expect_hidden(relay, encrypted, sizes[i]);
	}
	whole.flags = FI_DELIVERY_COMPLETE;
	expect_done(post_write(pair.self, whole));
	expect_hidden(relay, encrypted, LARGE);
	whole.flags = 0;
	expect_payload(post_read(pair.self, whole), LARGE, SECRET);
	expect_hidden(relay, encrypted, LARGE);
}

TEST(tcp_encryption, messages_and_rma_cannot_be_read)
{
	for (int encrypted = 0; encrypted <= 1; encrypted++) {
		struct relay *relay = relay_open();

		encrypt_next(encrypted);
		pass_secrets(relay, pair_behind(relay), encrypted);
	}
}

TEST(tcp_encryption, an_altered_byte_is_never_delivered)
{
	for (int encrypted = 0; encrypted <= 1; encrypted++) {
		struct relay *relay = relay_open();
		struct pair pair = (encrypt_next(encrypted), pair_behind(relay));
		struct op *receive = post_recv(pair.peer, XFER(.size = LARGE));
		int alerts = stderr_capture(pair.peer);

		relay_plan(relay, RELAY_FLIP, MIDWAY, encrypted ? 3 : 1);
		expect_done(post_send(pair.self, XFER(.size = LARGE, .seed = SECRET)));
		expect_done(receive);
		CHECK_TRUE(relay->faults_left <= 0);
		CHECK_EQ(op_holds(receive, 0, LARGE, SECRET), encrypted);
		expect_hidden(relay, encrypted, LARGE);
		expect_quiet(pair.peer);
		if (encrypted)
			expect_alert(alerts, "altered on the way");
	}
}

/* With both shares new, the keys are new, and the nonces may start again. */
static void expect_new_shares(const struct relay *relay, size_t connections)
{
	size_t count = relay->share_count;

	CHECK_TRUE(count >= 2 * connections);
	for (size_t i = 0; i < count; i++) {
		for (size_t j = 0; j < i; j++)
			CHECK_TRUE(memcmp(relay->shares[i], relay->shares[j],
					  TIDE_KEY_SHARE_SIZE) != 0);
	}
}

/* Sends a message that the relay cuts that often, and then more on the last connection. */
static void resume_with_secrets(struct relay *relay, struct pair pair, size_t position, long cuts,
				bool encrypted)
{
	uint64_t epoch = peer_value(pair.self, 0, FI_TIDE_PEER_EPOCH);

	relay_plan(relay, RELAY_CUT, position, cuts);
	send_secret(pair.self, pair.peer, LARGE);
	CHECK_TRUE(relay->faults_left <= 0);
	CHECK_TRUE(peer_value(pair.self, 0, FI_TIDE_PEER_RESUMES) >= (uint64_t) cuts);
	expect_hidden(relay, encrypted, LARGE);
	pass_secrets(relay, pair, encrypted);
	expect_undisturbed(pair, epoch);
	if (encrypted)
		expect_new_shares(relay, 1 + (size_t) cuts);
}

TEST(tcp_encryption, L2_a_resume_stays_encrypted_under_new_keys)
{
	for (int encrypted = 0; encrypted <= 1; encrypted++) {
		struct relay *relay = relay_open();

		encrypt_next(encrypted);
		resume_with_secrets(relay, pair_behind(relay), MIDWAY, 3, encrypted);
	}
}

TEST(netns, L2_a_failover_stays_encrypted_under_new_keys)
{
	struct relay *relays[2];
	struct pair pairs[2];

	hosts_open(NULL);
	for (int encrypted = 0; encrypted <= 1; encrypted++) {
		struct relay *relay = relays[encrypted] = relay_open();
		struct node *self = (encrypt_next(encrypted), relay_attach(relay, host_spawn(0)));

		pairs[encrypted] = pair_link(self, relay_attach(relay, host_spawn(1)));
		CHECK_EQ(pairs[encrypted].peer->name.in.sin_addr.s_addr, inet_addr("192.0.2.2"));
	}
	host_run(0, "ip link delete first");
	/* The cut saves waiting for the link's timeout. */
	for (int encrypted = 0; encrypted <= 1; encrypted++)
		resume_with_secrets(relays[encrypted], pairs[encrypted], 4 * KIB, 1, encrypted);
}

static void expect_send_refused(struct relay *relay, struct node *dialler, struct node *listener)
{
	struct op *receive = post_recv(listener, XFER(.addr = ANY, .size = SMALL));
	fi_addr_t addr = insert_peer(dialler, listener);

	expect_unreachable(post_send(dialler, XFER(.addr = addr, .size = SMALL, .seed = SECRET)));
	expect_pending(receive);
	expect_hidden(relay, true, TIDE_HELLO_HEAD);
}

TEST(tcp_encryption, a_peer_without_the_setting_is_refused_and_both_say_why)
{
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 2 * SHORT_MS);
	for (int variant = 0; variant < 8; variant++) {
		bool has_key = variant & 1, dials = variant & 2, shares_memory = variant & 4;
		struct relay *relay = relay_open();
		struct node *with, *without;
		int alerts[2];

		setting("FI_TIDE_TRANSPORTS", shares_memory ? "shm,tcp" : "tcp");
		with = (encrypt_next(true), spawn_behind(relay));
		encrypt_next(false);
		setting("FI_TIDE_AUTH_KEY", has_key ? KEY : NULL);
		without = spawn_behind(relay);
		alerts[0] = stderr_capture(with);
		alerts[1] = stderr_capture(without);
		check_case("variant %d", variant);
		expect_send_refused(relay, dials ? without : with, dials ? with : without);
		expect_alert(alerts[0], ON_HERE);
		expect_alert(alerts[1], OFF_HERE);
		nodes_close_all();
	}
}

TEST(tcp_encryption, a_peer_that_returns_without_the_setting_is_refused)
{
	struct relay *relay = relay_open();
	struct pair pair;
	int alerts;

	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 2 * SHORT_MS);
	pair = (encrypt_next(true), pair_behind(relay));
	alerts = stderr_capture(pair.self);
	encrypt_next(false);
	node_restart(pair.peer);
	expect_down(pair.self, FI_ECONNRESET);
	expect_send_refused(relay, pair.self, pair.peer);
	expect_alert(alerts, ON_HERE);
}

TEST(tcp_encryption, clearing_the_feature_in_both_hellos_brings_no_plain_text)
{
	struct relay *relay = relay_open();
	struct node *dialler;

	_Static_assert(TIDE_FEATURE_ENCRYPT == 1, "it is the bit that the relay flips");
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 2 * SHORT_MS);
	dialler = (encrypt_next(true), spawn_behind(relay));
	relay_plan(relay, RELAY_FLIP, offsetof(struct tide_hello, features), LONG_MAX);
	expect_send_refused(relay, dialler, spawn_behind(relay));
}

TEST(tcp_encryption, a_dial_cannot_be_led_to_another_holder_of_the_key)
{
	setting_ms("FI_TIDE_CONNECT_TIMEOUT_MS", 2 * SHORT_MS);
	for (int encrypted = 0; encrypted <= 1; encrypted++) {
		struct relay *relay = relay_open();
		struct node *dialler = (encrypt_next(encrypted), spawn_behind(relay));
		struct node *meant = node_spawn(CONFIG()), *other = node_spawn(CONFIG());
		struct op *receive = post_recv(other, XFER(.addr = ANY, .size = SMALL));
		int alerts = stderr_capture(dialler);

		relay->diversion = other->name;
		if (encrypted) {
			expect_send_refused(relay, dialler, meant);
			expect_pending(receive);
			expect_alert(alerts, "does not announce that address");
		} else {
			insert_peer(dialler, meant);
			post_send(dialler, XFER(.size = SMALL, .seed = SECRET));
			expect_payload(receive, SMALL, SECRET);
		}
	}
}

/* The server is in this process. Only the client dials. */
static struct pair request_behind(struct relay *relay)
{
	struct node *client = relay_attach(relay, node_spawn(CM_CLIENT));
	struct node *server = cm_listen(node_open(CM_SERVER));

	CHECK_OK(cm_connect(client, &server->name, SECRET));
	cm_take_request(server, server, SECRET);
	return (struct pair){client, server};
}

TEST(tcp_encryption, connection_data_and_a_connections_traffic_cannot_be_read)
{
	for (int encrypted = 0; encrypted <= 1; encrypted++) {
		struct relay *relay = relay_open();
		struct pair pair = (encrypt_next(encrypted), request_behind(relay));

		expect_hidden(relay, encrypted, SECRET);
		CHECK_OK(cm_reject(pair.peer, SECRET));
		expect_refusal(pair.self, SECRET);
		expect_hidden(relay, encrypted, SECRET);

		pair = request_behind(relay);
		expect_hidden(relay, encrypted, SECRET);
		cm_make_endpoint(pair.peer);
		CHECK_OK(cm_accept(pair.peer, SECRET));
		expect_cm(pair.self, FI_CONNECTED, SECRET);
		expect_hidden(relay, encrypted, SECRET);
		pass_secrets(relay, pair, encrypted);
	}
}

TEST(tcp_encryption, an_altered_byte_ends_a_connection_and_reaches_no_buffer)
{
	struct relay *relay = relay_open();
	struct pair pair = (encrypt_next(true), request_behind(relay));
	struct op *receive, *sent = op_new(pair.peer, OP_SEND, XFER(.size = LARGE, .seed = SECRET));

	cm_make_endpoint(pair.peer);
	cm_complete(pair);
	receive = post_recv(pair.peer, XFER(.size = LARGE));
	relay_plan(relay, RELAY_FLIP, MIDWAY, 1);
	post_send(pair.self, sent->xfer);
	expect_error(receive, FI_ECONNRESET);
	expect_cm(pair.peer, FI_SHUTDOWN, 0);
	expect_cm(pair.self, FI_SHUTDOWN, 0);
	for (size_t i = 0; i < LARGE; i++)
		CHECK_TRUE(receive->buffer[i] == BLANK || receive->buffer[i] == sent->buffer[i]);
}

TEST(tcp_encryption, a_connection_is_refused_if_only_one_end_has_the_setting)
{
	for (int client_has = 0; client_has <= 1; client_has++) {
		struct relay *relay = relay_open();
		struct node *client = (encrypt_next(client_has), node_spawn(CM_CLIENT));
		struct node *server = (encrypt_next(!client_has), node_spawn(CM_SERVER));
		int alerts[] = {stderr_capture(client), stderr_capture(server)};

		CHECK_OK(cm_connect(relay_attach(relay, client), &cm_listen(server)->name, SECRET));
		expect_refusal(client, 0);
		expect_quiet(server);
		expect_hidden(relay, true, TIDE_HELLO_HEAD);
		expect_alert(alerts[!client_has], ON_HERE);
		expect_alert(alerts[client_has], OFF_HERE);
	}
}

TEST(tcp_encryption, a_domain_with_the_setting_accepts_no_request_in_plain_text)
{
	struct node *server = (encrypt_next(true), node_open(CM_SERVER));
	struct node *client = (encrypt_next(false), node_spawn(CM_CLIENT));

	log_capture(NULL);
	cm_advance(client, server, CM_ENDPOINT_MADE);
	CHECK_EQ(cm_accept(server, 0), -FI_EINVAL);
	CHECK_EQ(log_warnings(NULL, "FI_TIDE_ENCRYPT was off"), 1);
	cm_close(server);
	expect_refusal(client, 0);
}

TEST(tcp_encryption, no_endpoint_opens_without_a_key)
{
	struct node *node;

	encrypt_next(true);
	setting("FI_TIDE_AUTH_KEY", NULL);
	log_capture(NULL);
	node = node_open(CONFIG(.bare = true));
	CHECK_EQ(fi_endpoint(node->domain, node->info, &node->ep, NULL), -FI_EINVAL);
	node = node_open(CM_SERVER);
	CHECK_EQ(fi_passive_ep(node->fabric, node->info, &node->listener, NULL), -FI_EINVAL);
	CHECK_EQ(log_warnings(NULL, "needs an authorization key"), 2);
}

TEST(tcp_encryption, rdma_is_ruled_out)
{
	encrypt_next(true);
	setting("FI_TIDE_TRANSPORTS", "verbs");
	expect_no_provider("FI_TIDE_ENCRYPT rules out");
}

#else

TEST(tcp_encryption, a_build_without_libsodium_refuses_the_setting)
{
	setting("FI_TIDE_ENCRYPT", "yes");
	expect_no_provider("without libsodium");
}

#endif
