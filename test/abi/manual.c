/* Runs the examples of fi_ext_tide(3). */
#include "manual.h"

#include <string.h>

#include "contract/fixture.h"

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
	CHECK_EQ(remove_failed(pair.self->eq, pair.self->av), 0);
	node_kill(pair.peer);
	SPIN_UNTIL(remove_failed(pair.self->eq, pair.self->av));
	CHECK_EQ(remove_peer(pair.self, 0), -FI_EINVAL);
}
