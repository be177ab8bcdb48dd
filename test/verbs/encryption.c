/* tide cannot encrypt RDMA, so FI_TIDE_ENCRYPT keeps every link off it. */
#include "contract/fault/sockets.h"
#include "devices.h"

#ifdef HAVE_LIBSODIUM

TEST(encryption, no_link_resume_or_connection_uses_rdma)
{
	struct pair pair, connection;
	uint64_t before;

	setting("FI_TIDE_AUTH_KEY", "the tide turns at six");
	setting("FI_TIDE_ENCRYPT", "yes");
	pair = (struct pair){spawn_on(0, CONFIG()), spawn_on(1, CONFIG())};
	before = sends_received();
	insert_peer(pair.self, pair.peer);
	insert_peer(pair.peer, pair.self);
	expect_working(pair);
	sever_and_resume(pair, pair.self);
	expect_working(pair);
	CHECK_EQ(peer_value(pair.self, 0, FI_TIDE_PEER_PATH), FI_TIDE_PATH_TCP);
	connection = connection_on_two_devices();
	exchange(connection.self, 0, connection.peer, LARGE);
	CHECK_EQ(sends_received(), before);

	/* The control. */
	setting("FI_TIDE_ENCRYPT", "no");
	pair_on_two_devices();
	CHECK_TRUE(sends_received() > before);
}

#endif
