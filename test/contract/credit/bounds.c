/* L13: no peer, and no succession of peers, holds more than a bounded part of this side. */
#include "contract/harness/fixture.h"

#define BOUND MIB
#define HEAP_ALLOWANCE (2 * MIB) /* for one link's window and buffers */
#define SIZE ((size_t) 4000)
#define SENDS 100
#define CLIENTS 30
#define OTHER_TAG (1ULL << 40)

/* A server whose clients come and go. They are endpoints of one other process. */
struct service {
	struct node *server, *host;
	size_t clients;
	size_t completed[CLIENTS];
};

static struct service open_server(void)
{
	struct service service = {0};

	setting("FI_TIDE_UNEXPECTED_MAX", "1M");
	service.server = node_open(CONFIG());
	service.host = node_spawn(CONFIG(.bare = true));
	insert_peer(service.host, service.server);
	return service;
}

struct visit {
	uint64_t first_tag;
	size_t completed;
};

/* The read returns once the link is up, so that only the bound can keep a send waiting. */
static void visit_step(struct node *client, void *argument)
{
	struct visit *visit = argument;
	struct op *sends[SENDS];

	op_wait(post_read(client, XFER(.size = 8)));
	for (uint64_t i = 0, tag = visit->first_tag; i < SENDS; i++, tag++)
		sends[i] = post_send(client, XFER(.size = SIZE, .tag = tag, .seed = tag));
	drive_for(QUIET_MS);
	while (visit->completed < SENDS && sends[visit->completed]->done)
		expect_done(sends[visit->completed++]);
}

/* One more client sends and closes. Returns how many of its sends had completed. */
static size_t serve_client(struct service *service)
{
	struct node *client = node_spawn(CONFIG(.beside = service->host));
	struct visit visit = {.first_tag = service->clients * SENDS};

	CHECK(service->clients < CLIENTS, "the sends of every client completed");
	node_call(client, visit_step, &visit, sizeof(visit));
	node_close(client);
	return service->completed[service->clients++] = visit.completed;
}

static void expect_completed_sends(const struct service *service)
{
	for (size_t client = 0; client < service->clients; client++) {
		for (uint64_t i = 0, tag = client * SENDS; i < service->completed[client];
		     i++, tag++) {
			struct op *receive = post_recv(service->server,
						       XFER(.addr = ANY, .size = SIZE, .tag = tag));

			expect_payload(receive, SIZE, tag);
			op_free(receive);
		}
	}
}

static struct service open_overfull_server(void)
{
	struct service service = open_server();

	for (size_t completed = 0, last = 1; last || completed * SIZE < BOUND / 2;
	     completed += last)
		last = serve_client(&service);
	return service;
}

TEST(bounds, L13_a_succession_of_clients_cannot_pass_the_bound_and_loses_nothing)
{
	struct service service = open_server();
	size_t before = usage_of(NULL).heap;

	while (service.clients < CLIENTS)
		serve_client(&service);
	CHECK_TRUE(service.completed[0] > 0);
	AWAIT(usage_of(NULL).heap < before + BOUND + HEAP_ALLOWANCE);
	expect_completed_sends(&service);
}

TEST(bounds, L13_beyond_it_a_new_links_sends_complete_on_a_match_or_with_room)
{
	struct service service = open_overfull_server();
	struct node *client = node_spawn(CONFIG(.beside = service.host));
	struct xfer xfer = {.size = SMALL, .tag = OTHER_TAG, .seed = 1};
	struct op *matched = post_send(client, xfer), *roomed;

	exchange(client, 0, service.server, LARGE);
	expect_pending(matched);
	xfer.addr = ANY;
	expect_payload(post_recv(service.server, xfer), SMALL, 1);
	expect_done(matched);

	roomed = post_send(client, XFER(.size = SMALL, .tag = OTHER_TAG, .seed = 2));
	expect_pending(roomed);
	expect_completed_sends(&service);
	expect_done(roomed);
	node_close(client);
	expect_payload(post_recv(service.server, xfer), SMALL, 2);
}

static void inject_and_close(struct node *client, void *unused)
{
	uint8_t payload[SMALL];

	(void) unused;
	for (uint64_t i = 0; i < 10; i++) {
		payload_fill(payload, sizeof(payload), i);
		CHECK_OK(fi_tinject(client->ep, payload, sizeof(payload), 0, OTHER_TAG));
	}
	close_endpoint(client, NULL);
}

TEST(bounds, L13_beyond_it_a_close_lingers_for_its_injects_until_there_is_room)
{
	struct service service = open_overfull_server();
	struct node *client = node_spawn(CONFIG());
	int errors = stderr_capture(client);

	exchange(client, insert_peer(client, service.server), service.server, SMALL);
	node_start(client, inject_and_close, NULL, 0);
	drive_for(5 * QUIET_MS);
	CHECK(node_busy(client), "the close did not wait");
	expect_completed_sends(&service);
	AWAIT(!node_busy(client));
	for (uint64_t i = 0; i < 10; i++)
		expect_payload(post_recv(service.server,
					 XFER(.addr = ANY, .size = SMALL, .tag = OTHER_TAG)),
			       SMALL, i);
	expect_no_alert(errors);
}

TEST(bounds, L13_or_gives_them_up_and_says_so)
{
	struct service service = open_overfull_server();
	struct node *client;
	int errors;

	setting_ms("FI_TIDE_LINGER_MS", EXPIRING_LINGER_MS);
	client = node_spawn(CONFIG());
	errors = stderr_capture(client);
	exchange(client, insert_peer(client, service.server), service.server, SMALL);
	node_call(client, inject_and_close, NULL, 0);
	expect_alert(errors, "FI_TIDE_LINGER_MS");
	expect_completed_sends(&service);
}

/* Returns what `self` held before it had the link. */
static struct usage link_with_linger(struct pair *pair, unsigned linger_ms)
{
	struct usage before;

	setting_ms("FI_TIDE_LINGER_MS", linger_ms);
	pair->self = node_open(CONFIG(.notices = true));
	pair->peer = node_spawn(CONFIG(.notices = true));
	link_up(pair->self, node_spawn(CONFIG()));
	expect_up(pair->self);
	before = usage_of(NULL);
	CHECK_EQ(link_up(pair->self, pair->peer), 1);
	expect_up(pair->self);
	expect_up(pair->peer);
	return before;
}

TEST(bounds, L13_a_removed_peer_that_is_stopped_loses_its_link_after_the_linger)
{
	struct pair pair;
	struct usage before = link_with_linger(&pair, EXPIRING_LINGER_MS);
	uint64_t epoch = peer_value(pair.peer, 0, FI_TIDE_PEER_EPOCH);

	node_stop(pair.peer);
	CHECK_OK(remove_peer(pair.self, 1));
	expect_released(pair.self, &before);
	node_continue(pair.peer);
	/* A send that is posted while the peer still tries to resume would fail with the epoch. */
	AWAIT(state_of(pair.peer, 0) == FI_TIDE_LINK_DOWN ||
	      peer_value(pair.peer, 0, FI_TIDE_PEER_EPOCH) > epoch);
	exchange(pair.peer, 0, pair.self, SMALL);
}

TEST(bounds, L13_one_that_makes_no_call_loses_it_in_good_order)
{
	struct pair pair;
	struct usage before = link_with_linger(&pair, SHORT_LINGER_MS);

	node_hold(pair.peer, true);
	expect_done(post_send(pair.self, XFER(.addr = 1, .size = SMALL, .seed = 1)));
	CHECK_OK(remove_peer(pair.self, 1));
	expect_released(pair.self, &before);
	expect_down(pair.self, 0);
	node_hold(pair.peer, false);
	expect_event(pair.peer, FI_TIDE_EVENT_REMOVED);
	expect_down(pair.peer, 0);
	expect_payload(post_recv(pair.peer, XFER(.size = SMALL)), SMALL, 1);
}
