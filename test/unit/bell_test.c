/* Who wakes a sleeping worker. */
#include <criterion/criterion.h>
#include <sys/socket.h>
#include <unistd.h>

#include "transport/shm/ring_writer.h"

TestSuite(bell, .timeout = 60);

static struct tide_bell bell;

/* Rings as a peer whose link stands or has been closed. Returns whether that woke the worker. */
static bool ring(bool linked)
{
	struct tide_ring_writer writer = {.bell = &bell};
	int ends[2];
	bool woken;
	char byte;

	cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	writer.socket = ends[0];
	if (!linked)
		shutdown(ends[1], SHUT_RDWR);
	tide_ring_the_bell(&writer);
	woken = recv(ends[1], &byte, 1, MSG_DONTWAIT) == 1;
	close(ends[0]);
	close(ends[1]);
	return woken;
}

Test(bell, only_the_first_to_ring_wakes_the_progress)
{
	cr_assert_not(ring(true));
	bell.asleep = 1;
	cr_assert(ring(true));
	cr_assert_not(ring(true));
}

Test(bell, a_peer_whose_link_has_gone_does_not_use_up_the_wake_up)
{
	bell.asleep = 1;
	cr_assert_not(ring(false));
	cr_assert(ring(true));
}
