/* P7: a link ends after a removal, wherever the orderly close had got to. */
#include "contract/harness/fixture.h"

TEST(removal, P7_an_epoch_that_only_delivers_held_injects_ends_too)
{
	struct pair pair = pair_up();
	uint8_t payload[8];

	/* The peer asks to retire the link, and is stopped before it can read our READY. */
	node_hold(pair.self, true);
	CHECK_OK(remove_peer(pair.peer, 0));
	node_drive(pair.peer);
	node_stop(pair.peer);
	node_hold(pair.self, false);
	expect_event(pair.self, FI_TIDE_EVENT_REMOVED);
	drive_for(QUIET_MS);

	payload_fill(payload, sizeof(payload), 1);
	CHECK_OK(fi_tinject(pair.self->ep, payload, sizeof(payload), 0, 0));
	CHECK_OK(remove_peer(pair.self, 0));
	node_continue(pair.peer);

	expect_payload(post_recv(pair.peer, XFER(.addr = ANY, .size = sizeof(payload))),
		       sizeof(payload), 1);
	expect_down(pair.self, 0);
	expect_up(pair.self);
	expect_down(pair.self, 0);
}
