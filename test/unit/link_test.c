/* Events that a peer who keeps to the protocol never causes, so the simulator never sees them. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "link/link.h"

#define PEER 2
#define EPOCH 7

TestSuite(link, .timeout = 30);

static const struct tide_link_config config = {
	.incarnation = 1, .ping_ms = 100, .timeout_ms = 0, .connect_timeout_ms = 1000};

static unsigned step(struct tide_link *link, enum tide_link_event_type type, uint64_t epoch)
{
	struct tide_link_event event = {
		.type = type, .incarnation = PEER, .epoch = epoch, .resumable = true};

	return tide_link_step(link, &event, 0);
}

static struct tide_link offered(void)
{
	struct tide_link link;

	tide_link_init(&link, &config);
	cr_assert_eq(step(&link, TIDE_LINK_WANT, 0), TIDE_LINK_DIAL);
	cr_assert_eq(step(&link, TIDE_LINK_GOT_HELLO, 0), TIDE_LINK_SEND_OPEN);
	return link;
}

static struct tide_link linked(void)
{
	struct tide_link link = offered();

	cr_assert(step(&link, TIDE_LINK_ACCEPTED, EPOCH) & TIDE_LINK_START_EPOCH);
	return link;
}

Test(link, answers_to_no_dial_change_nothing)
{
	static const enum tide_link_event_type types[] = {
		TIDE_LINK_GOT_HELLO, TIDE_LINK_DIAL_FAILED, TIDE_LINK_REFUSED,
		TIDE_LINK_ACCEPTED,  TIDE_LINK_CONFIRMED,
	};
	struct tide_link up = linked(), idle;

	tide_link_init(&idle, &config);
	for (size_t i = 0; i < tide_count(types); i++) {
		cr_expect_eq(step(&up, types[i], EPOCH + 1), 0, "event %d", types[i]);
		cr_expect_eq(step(&idle, types[i], EPOCH + 1), 0, "event %d", types[i]);
	}
	cr_expect_eq(step(&idle, TIDE_LINK_BROKEN, 0), 0);
	cr_expect(up.state == TIDE_LINK_LINKED && up.epoch == EPOCH);
	cr_expect(idle.state == TIDE_LINK_IDLE && !idle.epoch);
}

Test(link, the_wait_for_room_counts_against_no_timeout)
{
	const struct tide_link_event waited = {.type = TIDE_LINK_WAITED, .waited_ms = 400};
	const struct tide_link_event tick = {.type = TIDE_LINK_TICK};
	struct tide_link link = offered();

	cr_expect_eq(tide_link_step(&link, &waited, 400), 0);
	cr_expect_eq(tide_link_step(&link, &tick, 1399), 0);
	cr_expect(tide_link_step(&link, &tick, 1400) & TIDE_LINK_GIVE_UP);
}

Test(link, an_accept_that_names_no_epoch_is_a_refusal)
{
	struct tide_link link = offered();

	cr_expect_eq(step(&link, TIDE_LINK_ACCEPTED, 0), TIDE_LINK_HANG_UP | TIDE_LINK_GIVE_UP);
	cr_expect_eq(link.cause, FI_ECONNREFUSED);
}

Test(link, a_resume_that_is_accepted_for_another_epoch_is_a_reset)
{
	struct tide_link link = linked();

	cr_assert_eq(step(&link, TIDE_LINK_BROKEN, 0), TIDE_LINK_DETACH | TIDE_LINK_DIAL);
	cr_assert_eq(step(&link, TIDE_LINK_GOT_HELLO, 0), TIDE_LINK_SEND_OPEN);
	cr_expect_eq(step(&link, TIDE_LINK_ACCEPTED, EPOCH + 1),
		     TIDE_LINK_HANG_UP | TIDE_LINK_END_EPOCH);
	cr_expect_eq(link.cause, FI_ECONNRESET);
}

Test(link, a_third_party_cannot_claim_a_resume)
{
	static const struct tide_link_event claims[] = {
		{.type = TIDE_LINK_OPEN,
		 .incarnation = PEER,
		 .epoch = EPOCH + 1,
		 .resumable = true},
		{.type = TIDE_LINK_OPEN,
		 .incarnation = PEER + 1,
		 .epoch = EPOCH,
		 .resumable = true},
		{.type = TIDE_LINK_OPEN, .incarnation = PEER, .epoch = EPOCH, .resumable = false},
	};
	struct tide_link link = linked();

	for (size_t i = 0; i < tide_count(claims); i++)
		cr_expect_eq(tide_link_step(&link, &claims[i], 0), TIDE_LINK_SEND_REFUSE,
			     "case %zu", i);
	cr_expect_eq(step(&link, TIDE_LINK_OPEN, EPOCH), TIDE_LINK_DETACH | TIDE_LINK_SEND_ACCEPT);
}

Test(link, with_no_timeout_silence_brings_only_pings)
{
	const struct tide_link_event tick = {.type = TIDE_LINK_TICK};
	struct tide_link link = linked();

	for (uint64_t now = config.ping_ms; now <= 5000; now += config.ping_ms) {
		cr_assert_eq(tide_link_next_tick(&link), now);
		cr_assert_eq(tide_link_step(&link, &tick, now), TIDE_LINK_PING);
	}
}
