#include "proto/cm/stranger.h"

#include "util/clock.h"

/* Linux lets each host's clock run a tenth fast or slow, so an age may be short by this part. */
#define DRIFT_PARTS 4

/* The coarsest clocks tick every 10 ms, and there is one at each end. */
#define TICKS_MS 20

/* A connected endpoint answers for a passive one, which is older. */
uint64_t tide_stranger_age(const struct tide_identity *identity)
{
	if (identity->port_asked_for || identity->connected)
		return 0;
	return tide_boot_ms() - identity->born_ms + 1;
}

/* Any other port is a forwarder's, which may have been known for longer. */
static bool has_port(const struct tide_hello *hello, uint16_t port)
{
	for (uint32_t i = 0; i < hello->address_count; i++) {
		if (hello->addresses[i].port == port)
			return true;
	}
	return false;
}

/*
 * The peer took its age after our last message left, so counting back from then errs early, however
 * long the network or a stop of either process has held the answer up.
 */
uint64_t tide_stranger_until(const struct tide_cm_sock *sock, const struct tide_addr *name)
{
	uint64_t age = tide_min(sock->msg.age_ms, sock->sent_ms);

	if (!age || !has_port(&sock->hello, name->port))
		return 0;
	return sock->sent_ms - tide_min(age + age / DRIFT_PARTS + TICKS_MS, sock->sent_ms);
}
