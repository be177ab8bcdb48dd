/* The orderly close: each exchange step by step, its deadline, and frames that come out of turn. */
#include <criterion/criterion.h>
#include <rdma/fi_errno.h>

#include "link/link.h"

#define LINGER_MS 50
#define ENDED (TIDE_LINK_DETACH | TIDE_LINK_END_EPOCH)

static const struct tide_link_config config = {
	.incarnation = 1, .ping_ms = 100, .timeout_ms = 0, .connect_timeout_ms = 1000};
static const struct tide_close_work idle = {0};
static const struct tide_close_work sending = {.unsent = true, .unfinished = true};

static struct tide_link self;
static uint64_t now;

static unsigned step(enum tide_link_event_type type)
{
	struct tide_link_event event = {
		.type = type, .incarnation = 2, .epoch = 7, .resumable = true};

	return tide_link_step(&self, &event, now);
}

static unsigned step_close(enum tide_close_event_type type, enum tide_close_frame frame)
{
	struct tide_link_event event = {.type = TIDE_LINK_CLOSE, .close = {type, frame, LINGER_MS}};

	return tide_link_step(&self, &event, now);
}

static void tell(enum tide_close_event_type type)
{
	cr_assert_eq(step_close(type, TIDE_CLOSE_NO_FRAME), 0);
}

static void receive(enum tide_close_frame frame)
{
	cr_assert_eq(step_close(TIDE_CLOSE_RECEIVED, frame), 0);
}

static unsigned send_due(struct tide_close_work work, enum tide_close_frame expected)
{
	cr_assert_eq(tide_link_frame_due(&self, work), expected);
	return step_close(TIDE_CLOSE_SENT, expected);
}

static unsigned hang_up(bool delivered)
{
	struct tide_link_event event = {.type = TIDE_LINK_BROKEN, .delivered = delivered};

	return tide_link_step(&self, &event, now);
}

static unsigned tick_at(uint64_t time)
{
	now = time;
	return step(TIDE_LINK_TICK);
}

static void link_up(void)
{
	now = 0;
	tide_link_init(&self, &config);
	step(TIDE_LINK_WANT);
	step(TIDE_LINK_GOT_HELLO);
	cr_assert(step(TIDE_LINK_ACCEPTED) & TIDE_LINK_START_EPOCH);
}

static void ask(void)
{
	tell(TIDE_CLOSE_PEER_REMOVED);
	send_due(idle, TIDE_CLOSE_RETIRE);
}

static void retire(void)
{
	ask();
	receive(TIDE_CLOSE_READY);
	cr_assert_eq(send_due(idle, TIDE_CLOSE_AGREED_BYE), TIDE_LINK_HALF_CLOSE);
}

static void hold(void)
{
	receive(TIDE_CLOSE_RETIRE);
	send_due(idle, TIDE_CLOSE_READY);
	cr_assert_not(tide_close_allows_requests(&self.close));
}

static void expect_no_deadline(void)
{
	cr_expect_eq(tide_link_next_tick(&self), config.ping_ms);
	cr_expect_eq(tick_at(LINGER_MS), 0);
}

TestSuite(close, .init = link_up, .timeout = 30);

Test(close, a_removal_ends_the_epoch_when_the_peer_hangs_up)
{
	retire();
	cr_expect_eq(hang_up(true), ENDED | TIDE_LINK_KEEP_QUEUED);
	cr_expect_eq(self.cause, 0);
	cr_expect_not(tide_close_is_under_way(&self.close));
}

Test(close, retire_waits_for_our_requests_but_not_for_the_peers)
{
	tell(TIDE_CLOSE_PEER_REMOVED);
	cr_expect_eq(tide_link_frame_due(&self, sending), TIDE_CLOSE_NO_FRAME);
	send_due((struct tide_close_work){.unsent = true, .serving = true}, TIDE_CLOSE_RETIRE);
}

Test(close, a_side_that_cannot_dial_keeps_its_link)
{
	receive(TIDE_CLOSE_RETIRE);
	send_due((struct tide_close_work){.stranded = true}, TIDE_CLOSE_STAY);
	cr_expect_not(tide_close_is_under_way(&self.close));
}

Test(close, only_an_agreed_bye_keeps_held_requests)
{
	hold();
	receive(TIDE_CLOSE_AGREED_BYE);
	cr_expect_eq(step(TIDE_LINK_END), ENDED | TIDE_LINK_KEEP_QUEUED);

	link_up();
	hold();
	receive(TIDE_CLOSE_BYE);
	cr_expect_eq(step(TIDE_LINK_END), ENDED);

	link_up();
	receive(TIDE_CLOSE_AGREED_BYE);
	cr_expect_eq(step(TIDE_LINK_END), ENDED, "nothing was agreed");
}

Test(close, an_eviction_that_crosses_the_peers_close_is_an_orderly_end)
{
	step_close(TIDE_CLOSE_SENT, TIDE_CLOSE_EVICT);
	receive(TIDE_CLOSE_READY);
	send_due(idle, TIDE_CLOSE_AGREED_BYE);
	cr_assert(self.close.eviction);
	receive(TIDE_CLOSE_BYE);
	cr_expect_not(self.close.eviction, "that peer will say no farewell");
	cr_expect_eq(step(TIDE_LINK_END), ENDED | TIDE_LINK_KEEP_QUEUED);
}

Test(close, a_bye_that_was_not_delivered_is_resumed_and_half_closed_again)
{
	tell(TIDE_CLOSE_EP_CLOSING);
	cr_expect_eq(tide_link_frame_due(&self, sending), TIDE_CLOSE_NO_FRAME);
	cr_assert_eq(send_due(idle, TIDE_CLOSE_BYE), TIDE_LINK_HALF_CLOSE);
	cr_expect_eq(tick_at(config.ping_ms), 0, "a ping follows BYE");
	cr_assert_eq(hang_up(false), TIDE_LINK_DETACH | TIDE_LINK_DIAL);
	step(TIDE_LINK_GOT_HELLO);
	cr_expect_eq(step(TIDE_LINK_ACCEPTED),
		     TIDE_LINK_SEND_CONFIRM | TIDE_LINK_ATTACH | TIDE_LINK_HALF_CLOSE);
	cr_expect_eq(hang_up(true), ENDED);
	cr_expect_eq(self.cause, 0);
}

Test(close, a_reset_after_our_bye_is_a_reset_but_not_after_the_peers)
{
	retire();
	cr_expect_eq(step(TIDE_LINK_RESET), ENDED);
	cr_expect_eq(self.cause, FI_ECONNRESET);

	link_up();
	receive(TIDE_CLOSE_BYE);
	cr_expect_eq(step(TIDE_LINK_RESET), ENDED);
	cr_expect_eq(self.cause, 0);
}

Test(close, a_retire_that_gets_no_answer_resets_at_the_lingers_end)
{
	ask();
	cr_expect_eq(tide_link_next_tick(&self), LINGER_MS);
	cr_expect_eq(tick_at(LINGER_MS - 1), 0);
	cr_expect_eq(tick_at(LINGER_MS), ENDED);
	cr_expect_eq(self.cause, FI_ETIMEDOUT);
	cr_expect_not(tide_close_is_under_way(&self.close));
}

Test(close, a_peer_that_goes_on_sending_gets_another_linger)
{
	ask();
	now = LINGER_MS - 10;
	tell(TIDE_CLOSE_PEER_ACTIVE);
	cr_expect_eq(tide_link_next_tick(&self), now + LINGER_MS);
	cr_expect_eq(self.close.state, TIDE_CLOSE_ASKED);

	receive(TIDE_CLOSE_STAY);
	tell(TIDE_CLOSE_PEER_ACTIVE);
	expect_no_deadline();
}

Test(close, the_linger_bounds_an_open_too)
{
	tide_link_init(&self, &config);
	step(TIDE_LINK_WANT);
	tell(TIDE_CLOSE_PEER_REMOVED);
	cr_expect_eq(tick_at(LINGER_MS), TIDE_LINK_HANG_UP | TIDE_LINK_GIVE_UP);
	cr_expect_eq(self.cause, FI_ETIMEDOUT);
}

Test(close, the_linger_bounds_the_wait_for_a_hang_up)
{
	retire();
	cr_expect(tick_at(LINGER_MS) & TIDE_LINK_END_EPOCH);
	cr_expect_eq(self.cause, 0);
}

Test(close, stay_cancels_the_deadline)
{
	ask();
	receive(TIDE_CLOSE_STAY);
	cr_expect_not(tide_close_is_under_way(&self.close));
	expect_no_deadline();
}

Test(close, a_new_insertion_cancels_the_deadline_and_releases_the_peer)
{
	ask();
	tell(TIDE_CLOSE_PEER_INSERTED);
	expect_no_deadline();
	receive(TIDE_CLOSE_READY);
	send_due(idle, TIDE_CLOSE_STAY);
	cr_expect_not(tide_close_is_under_way(&self.close));
}

Test(close, a_second_removal_asks_again)
{
	ask();
	tell(TIDE_CLOSE_PEER_REMOVED);
	receive(TIDE_CLOSE_READY);
	send_due(idle, TIDE_CLOSE_STAY);
	send_due(idle, TIDE_CLOSE_RETIRE);
}

Test(close, an_answer_is_owed_once_and_outlasts_a_resume)
{
	for (int i = 0; i < 3; i++)
		receive(TIDE_CLOSE_RETIRE);
	hang_up(false);
	cr_expect_eq(tide_link_frame_due(&self, idle), TIDE_CLOSE_NO_FRAME);
	step(TIDE_LINK_GOT_HELLO);
	step(TIDE_LINK_ACCEPTED);
	send_due(sending, TIDE_CLOSE_STAY);
	cr_expect_eq(tide_link_frame_due(&self, idle), TIDE_CLOSE_NO_FRAME);
}

Test(close, frames_out_of_turn_change_nothing)
{
	receive(TIDE_CLOSE_READY);
	receive(TIDE_CLOSE_STAY);
	cr_expect_eq(self.close.state, TIDE_CLOSE_OPEN);

	hold();
	receive(TIDE_CLOSE_RETIRE);
	receive(TIDE_CLOSE_READY);
	cr_expect_eq(self.close.state, TIDE_CLOSE_HELD);

	link_up();
	retire();
	receive(TIDE_CLOSE_RETIRE);
	receive(TIDE_CLOSE_STAY);
	cr_expect_eq(self.close.state, TIDE_CLOSE_SAID_AGREED_BYE);

	step(TIDE_LINK_RESET);
	receive(TIDE_CLOSE_BYE);
	cr_expect_eq(self.close.state, TIDE_CLOSE_OPEN);
}
