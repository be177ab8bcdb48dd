/*
 * How a reader paces itself in a burst, which is a run of records with nothing going the other way.
 *
 * A reader that has caught up polls the very line that the writer needs next, so that line crosses
 * between their cores twice, and the writer stalls on every record. So in a burst that is expected
 * to go on, the reader *rests* after each read, and then fetches the new lines all at once.
 *
 * A rest lasts as long as the read before it did. That is about one line's journey, however far
 * apart the cores are, and it is all the delay that a wrong guess can cause.
 */
#ifndef TIDE_TRANSPORT_SHM_PACE_H
#define TIDE_TRANSPORT_SHM_PACE_H

#include "transport/shm/ring.h"

/* A read that took longer was interrupted, or spent its time on copies. */
#define TIDE_PACE_REST_MAX_NS 1000U

/* About as many misses as a core can have outstanding. */
#define TIDE_PACE_FETCH_MAX 32U

/* Positions are the reader's, in lines. */
struct tide_pace {
	uint64_t rests_until; /* 0 unless it is resting */
	uint32_t burst_start;
	uint32_t burst_length; /* what is expected: that of the last one */
};

/* For a ring that has just begun to be polled, of which nothing is expected. */
static inline struct tide_pace tide_pace_at(uint32_t position)
{
	return (struct tide_pace){.burst_start = position};
}

/* A burst starts at this position. */
static inline void tide_pace_turn(struct tide_pace *pace, uint32_t position)
{
	pace->burst_length = position - pace->burst_start;
	pace->burst_start = position;
}

/* Whether a burst that started at this position would be expected to be long. */
static inline bool tide_pace_was_long(const struct tide_pace *pace, uint32_t position)
{
	return position - pace->burst_start >= TIDE_RING_LONG_BURST;
}

/* Whether the present burst or the last one is long. */
static inline bool tide_pace_in_bursts(const struct tide_pace *pace, uint32_t position)
{
	return pace->burst_length >= TIDE_RING_LONG_BURST || tide_pace_was_long(pace, position);
}

/* How many more lines are expected. */
static inline uint32_t tide_pace_left(const struct tide_pace *pace, uint32_t position)
{
	uint32_t done = position - pace->burst_start;

	return done < pace->burst_length ? pace->burst_length - done : 0;
}

/* Near its expected end, a burst is read at once: the writer may be waiting for a reply. */
static inline bool tide_pace_may_rest(const struct tide_pace *pace, uint32_t position)
{
	return tide_pace_left(pace, position) >= TIDE_RING_LONG_BURST;
}

static inline void tide_pace_rest(struct tide_pace *pace, uint64_t read_start, uint64_t now)
{
	pace->rests_until = now + tide_min(now - read_start, TIDE_PACE_REST_MAX_NS);
}

/* Ends a rest, and returns how many lines to fetch. A vain rest is the last of its burst. */
static inline uint32_t tide_pace_resume(struct tide_pace *pace, uint32_t position, bool more_came)
{
	pace->rests_until = 0;
	if (!more_came)
		pace->burst_length = 0;
	return (uint32_t) tide_min(tide_pace_left(pace, position), TIDE_PACE_FETCH_MAX);
}

#endif
