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
