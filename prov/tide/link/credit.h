/*
 * The credits of one epoch, in bytes. Each frame carries the running total that its sender has
 * returned, so a credit is never counted twice, and a new epoch only has to start from zero.
 */
#ifndef TIDE_LINK_CREDIT_H
#define TIDE_LINK_CREDIT_H

#include "util/base.h"

#define TIDE_CREDIT_WINDOW ((uint32_t) (512 * TIDE_KIB))

/* What a peer may grant: room for two of the largest frames, and far from the totals' wrap. */
#define TIDE_CREDIT_WINDOW_MIN ((uint32_t) (384 * TIDE_KIB))
#define TIDE_CREDIT_WINDOW_MAX ((uint32_t) (256 * TIDE_MIB))

/* Charged for each message beside its payload: about what keeping it costs the receiver. */
#define TIDE_CREDIT_OVERHEAD 384U

/* All but the windows are running totals, which wrap. */
struct tide_credits {
	uint32_t tx_window;
	uint32_t spent;
	uint32_t regained;

	uint32_t rx_window;
	uint32_t charged;  /* for what has arrived */
	uint32_t released; /* for what has been matched or pooled */
	uint32_t returned; /* as much of `released` as the peer has been told */
};

static inline void tide_credits_start(struct tide_credits *credits, uint32_t tx_window,
				      uint32_t rx_window)
{
	*credits = (struct tide_credits){.tx_window = tx_window, .rx_window = rx_window};
}

static inline uint32_t tide_credit_cost(size_t payload)
{
	return (uint32_t) payload + TIDE_CREDIT_OVERHEAD;
}

static inline uint32_t tide_credits_tx_left(const struct tide_credits *credits)
{
	return credits->tx_window - (credits->spent - credits->regained);
}

static inline uint32_t tide_credits_rx_left(const struct tide_credits *credits)
{
	return credits->rx_window - (credits->charged - credits->returned);
}

static inline void tide_credits_spend(struct tide_credits *credits, uint32_t cost)
{
	credits->spent += cost;
}

/* Takes the total from a frame. False if the peer returned more than was spent. */
static inline bool tide_credits_regain(struct tide_credits *credits, uint32_t total)
{
	if (total - credits->regained > credits->spent - credits->regained)
		return false;
	credits->regained = total;
	return true;
}

/* False if the peer overran its window. */
static inline bool tide_credits_charge(struct tide_credits *credits, uint32_t cost)
{
	if (cost > tide_credits_rx_left(credits))
		return false;
	credits->charged += cost;
	return true;
}

static inline void tide_credits_release(struct tide_credits *credits, uint32_t cost)
{
	credits->released += cost;
}

/* Notes that a frame has gone out with `released` in it. */
static inline void tide_credits_returned(struct tide_credits *credits)
{
	credits->returned = credits->released;
}

/* Whether the peer is so low that credit should not wait for a frame to ride on. */
static inline bool tide_credits_due(const struct tide_credits *credits)
{
	return tide_credits_rx_left(credits) < credits->rx_window / 2 &&
	       credits->released != credits->returned;
}

#endif
