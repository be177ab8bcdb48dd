/* Credits where the simulator does not go: the wrap of the totals, and a peer that lies. */
#include <criterion/criterion.h>

#include "link/credit.h"
#include "unit/dice.h"

TestSuite(credit, .timeout = 60);

Test(credit, both_sides_agree_as_the_totals_wrap)
{
	struct tide_credits sender, receiver;
	uint64_t sent = 0, matched = 0, told = 0;
	struct dice dice = {1};
	bool agreed = true;

	tide_credits_start(&sender, TIDE_CREDIT_WINDOW, TIDE_CREDIT_WINDOW_MIN);
	tide_credits_start(&receiver, TIDE_CREDIT_WINDOW_MIN, TIDE_CREDIT_WINDOW);
	for (unsigned step = 0; step < 600000 && agreed; step++) {
		uint32_t cost = tide_credit_cost(roll(&dice, 64 * TIDE_KIB + 1));
		uint32_t freed = roll(&dice, sent - matched + 1);

		if (cost <= tide_credits_tx_left(&sender)) {
			tide_credits_spend(&sender, cost);
			agreed = tide_credits_charge(&receiver, cost);
			sent += cost;
		}
		tide_credits_release(&receiver, freed);
		matched += freed;
		if (tide_credits_due(&receiver)) {
			agreed &= tide_credits_regain(&sender, receiver.released);
			tide_credits_returned(&receiver);
			told = matched;
		}
		agreed &= tide_credits_tx_left(&sender) == TIDE_CREDIT_WINDOW - (sent - told) &&
			  tide_credits_rx_left(&receiver) == tide_credits_tx_left(&sender);
	}
	cr_expect(agreed, "after %llu bytes", (unsigned long long) sent);
	cr_expect_gt(sent, 4 * (uint64_t) UINT32_MAX);
}

Test(credit, a_total_may_repeat_but_not_fall_or_pass_what_was_spent)
{
	struct tide_credits credits;

	tide_credits_start(&credits, TIDE_CREDIT_WINDOW, TIDE_CREDIT_WINDOW);
	tide_credits_spend(&credits, 1000);
	cr_expect(tide_credits_regain(&credits, 600));
	cr_expect(tide_credits_regain(&credits, 600));
	cr_expect_not(tide_credits_regain(&credits, 599));
	cr_expect_not(tide_credits_regain(&credits, 1001));
	cr_expect_eq(tide_credits_tx_left(&credits), TIDE_CREDIT_WINDOW - 400);
}

Test(credit, a_peer_may_spend_only_what_it_was_told)
{
	struct tide_credits credits;

	tide_credits_start(&credits, TIDE_CREDIT_WINDOW, TIDE_CREDIT_WINDOW);
	cr_expect_not(tide_credits_charge(&credits, TIDE_CREDIT_WINDOW + 1));
	cr_expect(tide_credits_charge(&credits, TIDE_CREDIT_WINDOW));
	cr_expect_not(tide_credits_due(&credits));
	tide_credits_release(&credits, 1000);
	cr_expect(tide_credits_due(&credits));
	cr_expect_not(tide_credits_charge(&credits, 1));
	tide_credits_returned(&credits);
	cr_expect_not(tide_credits_due(&credits));
	cr_expect(tide_credits_charge(&credits, 1000));
}
