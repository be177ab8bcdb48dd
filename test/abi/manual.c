/* Runs the examples of fi_ext_tide(3). */
#include "manual.h"

#include <string.h>

#include "contract/harness/fixture.h"

TEST(manual, start_afresh)
{
	struct pair pair = pair_here(CONFIG());
	struct op *posted = post_recv(pair.self, XFER(.tag = 1));
	char text[64] = "";
	FILE *log = fmemopen(text, sizeof(text), "w");

	CHECK_TRUE(log);
	deliver(pair.peer, XFER(.size = SMALL));
	deliver(pair.peer, XFER(.size = SMALL));
	CHECK_OK(start_afresh(pair.self->ep, 0, log));
	CHECK_OK(fclose(log));
	CHECK(!strcmp(text, "1 cancelled, 2 dropped\n"), "it printed %s", text);
	expect_cancelled(posted);
}

TEST(manual, shares_memory)
{
	setting("FI_TIDE_TRANSPORTS", "shm");
	CHECK_TRUE(shares_memory(pair_here(CONFIG()).self->ep, 0));
	setting("FI_TIDE_TRANSPORTS", "tcp");
	CHECK_TRUE(!shares_memory(pair_here(CONFIG()).self->ep, 0));
}

TEST(manual, remove_failed)
{
	struct pair pair = pair_up();

	node_hold(pair.self, true);
	CHECK_EQ(remove_failed(pair.self->eq), 0);
	node_kill(pair.peer);
	SPIN_UNTIL(remove_failed(pair.self->eq));
	CHECK_EQ(remove_peer(pair.self, 0), -FI_EINVAL);
}

TEST(manual, remove_failed_spares_the_next_owner_of_the_index)
{
	struct pair pair = pair_up();
	struct node *next = node_spawn(CONFIG());

	node_hold(pair.self, true);
	node_kill(pair.peer);
	SPIN_UNTIL(state_of(pair.self, 0) != FI_TIDE_LINK_UP &&
		   state_of(pair.self, 0) != FI_TIDE_LINK_RESUMING);
	CHECK_OK(remove_peer(pair.self, 0));
	CHECK_EQ(insert_peer(pair.self, next), 0);
	CHECK_EQ(remove_failed(pair.self->eq), 0);
	node_hold(pair.self, false);
	exchange(pair.self, 0, next, SMALL);
}

TEST(manual, remove_failed_spares_a_peer_that_has_returned)
{
	struct pair pair = pair_up();

	node_hold(pair.self, true);
	CHECK_OK(reset_peer(pair.self, 0));
	SPIN_UNTIL(state_of(pair.self, 0) == FI_TIDE_LINK_UP);
	CHECK_EQ(remove_failed(pair.self->eq), 0);
	node_hold(pair.self, false);
	expect_working(pair);
}

#define REQUEST 1

/* The server is held, so that only the example reads its notices. */
static struct node *open_server(void)
{
	struct node *server = node_open(CONFIG(.notices = true));

	node_hold(server, true);
	return server;
}

struct joining {
	union name server;
	struct op *welcome;
};

static void join_step(struct node *node, void *argument)
{
	struct joining *joining = argument;

	CHECK_OK(join(node->ep, node->av, &joining->server, (void *) joining->welcome->buffer,
		      joining->welcome));
}

static struct op *start_joining(struct node *newcomer, struct node *server)
{
	struct joining joining = {server->name, op_new(newcomer, OP_RECV, XFER(.size = 8))};

	node_call(newcomer, join_step, &joining, sizeof(joining));
	return joining.welcome;
}

static void expect_member(struct node *server, struct node *newcomer, fi_addr_t number)
{
	struct op *welcome = start_joining(newcomer, server), *request;

	AWAIT(serve_members(server->eq, server->av) == 1);
	request = post_recv(server, XFER(.addr = number, .tag = REQUEST, .size = SMALL));
	AWAIT((node_drive(server), request->done));
	CHECK_TRUE(!strcmp((char *) request->buffer, "hello"));
	CHECK_EQ(expect_done(welcome)->entry.len, sizeof(number));
	if (!newcomer->process)
		CHECK_OK(memcmp(welcome->buffer, &number, sizeof(number)));
}

TEST(manual, members_join_and_leave)
{
	struct node *server = open_server(), *killed = node_spawn(CONFIG());
	struct node *leaving = node_spawn(CONFIG());

	expect_member(server, killed, 0);
	expect_member(server, leaving, 1);
	node_kill(killed);
	SPIN_UNTIL(serve_members(server->eq, server->av) == -1);
	node_close(leaving);
	SPIN_UNTIL(serve_members(server->eq, server->av) == -1);
	expect_member(server, node_open(CONFIG()), 0);
	expect_member(server, node_open(CONFIG()), 1);
}

TEST(manual, a_newcomer_that_is_evicted_before_its_admission_joins)
{
	struct node *newcomer = node_spawn(CONFIG()), *other = node_spawn(CONFIG());
	struct node *server = (setting("FI_TIDE_LINKS_MAX", "1"), open_server());
	struct op *welcome;

	/* A long message that nobody receives keeps the one link that the server may have. */
	post_send(server, XFER(.addr = insert_peer(server, other), .size = LARGE));
	SPIN_UNTIL(state_of(server, 0) == FI_TIDE_LINK_UP);
	welcome = start_joining(newcomer, server);
	SPIN_UNTIL(state_of(newcomer, 0) == FI_TIDE_LINK_IDLE);
	SPIN_UNTIL(serve_members(server->eq, server->av) == 1);
	node_hold(server, false);
	expect_done(welcome);
	expect_done(post_recv(server, XFER(.addr = 1, .tag = REQUEST, .size = SMALL)));
}

static bool link_is_gone(struct node *server, const struct fi_tide_notice *notice)
{
	uint64_t state = FI_TIDE_LINK_DOWN;
	struct fid *snapshot;

	if (!fi_tide_peer_query_name(server->ep, notice->name, notice->namelen, 0, &snapshot)) {
		CHECK_OK(fi_tide_peer_get(snapshot, FI_TIDE_PEER_STATE, &state));
		CHECK_OK(fi_close(snapshot));
	}
	return state != FI_TIDE_LINK_UP && state != FI_TIDE_LINK_RESUMING;
}

TEST(manual, a_newcomer_that_dies_before_its_admission_leaves_no_entry)
{
	struct node *server = open_server(), *newcomer = node_spawn(CONFIG());
	struct fi_tide_notice notice;
	uint32_t type;

	start_joining(newcomer, server);
	SPIN_UNTIL(fi_eq_read(server->eq, &type, &notice, sizeof(notice), FI_PEEK) > 0);
	node_kill(newcomer);
	SPIN_UNTIL(link_is_gone(server, &notice));
	CHECK_EQ(serve_members(server->eq, server->av), 0);
	CHECK_EQ(remove_peer(server, 0), -FI_EINVAL);
}
