#include "progress/rounds.h"

#include "progress/service.h"

/* The tick slows down while the caller does the work itself, and more while nothing moves. */
#define TICK_FIRST_MS 1
#define TICK_STALLED_MS 32

/* It stays at its quickest for this long after the thread has served RMA. */
#define EAGER_MS 100

static struct tide_progress *engine_of(struct tide_rounds *rounds)
{
	return tide_container(rounds, struct tide_progress, rounds);
}

static bool caller_was_here(struct tide_rounds *rounds)
{
	unsigned passes = tide_progress_passes(engine_of(rounds));
	bool changed = passes != rounds->passes_seen;

	rounds->passes_seen = passes;
	return changed;
}

static void schedule_tick(struct tide_rounds *rounds, uint64_t now, uint64_t slowest)
{
	rounds->next_tick = now + rounds->tick_ms;
	rounds->tick_ms = tide_min(2 * rounds->tick_ms, slowest);
}

/*
 * Standing in and being dismissed costs the caller some microseconds, too many to pay for each
 * millisecond that it computes unless that has been of use.
 */
static void tick_beside_caller(struct tide_rounds *rounds, uint64_t now)
{
	if (now < rounds->eager_until)
		rounds->tick_ms = TICK_FIRST_MS;
	else if (rounds->standing_in && !engine_of(rounds)->automatic)
		rounds->tick_ms = TIDE_TICK_CALLER_ACTIVE_MS;
	schedule_tick(rounds, now, TIDE_TICK_CALLER_ACTIVE_MS);
}

/* How long the caller may be away before the service thread reads its input. */
static uint64_t absence_allowed(const struct tide_progress *progress)
{
	return atomic_load(&progress->service->lingerers) ? TIDE_TICK_CALLER_ACTIVE_MS
							  : progress->absence_ms;
}

/*
 * Whether the caller has made no pass since the last check. While input keeps coming for an absent
 * caller, the checks follow each other quickly.
 */
static bool caller_is_absent(struct tide_rounds *rounds, uint64_t now)
{
	unsigned passes = tide_progress_passes(engine_of(rounds));
	bool absent = passes == rounds->passes_checked;

	if (now < rounds->next_check)
		return false;
	rounds->passes_checked = passes;
	rounds->check_ms =
		absent ? tide_min(2 * rounds->check_ms, rounds->absence_ms) : rounds->absence_ms;
	rounds->next_check = now + rounds->check_ms;
	return absent;
}

void tide_rounds_clear(struct tide_rounds *rounds)
{
	rounds->next_timer = rounds->next_tick = rounds->next_check = TIDE_NEVER;
	rounds->tick_ms = TICK_FIRST_MS;
}

uint64_t tide_rounds_deadline(const struct tide_rounds *rounds)
{
	return tide_min(tide_min(rounds->next_timer, rounds->next_tick), rounds->next_check);
}

enum tide_round tide_rounds_due(struct tide_progress *progress, uint64_t now)
{
	struct tide_rounds *rounds = &progress->rounds;
	bool woken = atomic_exchange(&rounds->woken, false);

	if (!woken && now < tide_rounds_deadline(rounds))
		return TIDE_ROUND_NONE;
	rounds->absent = caller_is_absent(rounds, now);
	if (rounds->absent)
		return TIDE_ROUND_CALLER_AWAY;
	if (rounds->standing_in || now >= rounds->next_tick) {
		if (!caller_was_here(rounds))
			return TIDE_ROUND_CALLER_AWAY;
		tick_beside_caller(rounds, now);
	}
	return woken || rounds->standing_in || now >= rounds->next_timer ? TIDE_ROUND_BESIDE_CALLER
									 : TIDE_ROUND_NONE;
}

bool tide_rounds_need_stand_in(const struct tide_progress *progress)
{
	return progress->automatic || atomic_load(&progress->service->is_target);
}

/*
 * Plans the next check for an absent caller. Every link has a timer, so with no timer none is
 * needed.
 */
static void plan_next_check(struct tide_rounds *rounds, uint64_t now)
{
	uint64_t absence_ms = absence_allowed(engine_of(rounds));

	if (rounds->next_timer == TIDE_NEVER || rounds->standing_in) {
		rounds->next_check = TIDE_NEVER;
	} else if (rounds->next_check == TIDE_NEVER || absence_ms != rounds->absence_ms) {
		rounds->check_ms = rounds->absence_ms = absence_ms;
		rounds->next_check = now + absence_ms;
		rounds->passes_checked = tide_progress_passes(engine_of(rounds));
	}
}

static void plan_next_round(struct tide_rounds *rounds, bool caller_away, uint64_t now)
{
	struct tide_progress *progress = engine_of(rounds);

	if (tide_rounds_need_stand_in(progress))
		progress->ticking = !rounds->standing_in || tide_progress_has_tasks(progress);
	else if (caller_away || !progress->ticking)
		progress->ticking = tide_progress_has_tasks(progress);

	if (!progress->ticking) {
		rounds->next_tick = TIDE_NEVER;
		rounds->tick_ms = TICK_FIRST_MS;
	} else if (caller_away || rounds->next_tick == TIDE_NEVER) {
		schedule_tick(rounds, now, TICK_STALLED_MS);
	}
	rounds->next_timer = tide_timers_next(&progress->timers);
	progress->wakes_at = rounds->next_timer;
	plan_next_check(rounds, now);
}

static void progress_for_caller(struct tide_rounds *rounds, uint64_t now)
{
	bool came = tide_reactor_dispatch(&engine_of(rounds)->data);

	if (!tide_progress_run(engine_of(rounds)) && !came)
		return;
	rounds->tick_ms = TICK_FIRST_MS;
	if (rounds->absent) {
		rounds->check_ms = TICK_FIRST_MS;
		rounds->next_check = now + TICK_FIRST_MS;
	}
}

static void set_skip_bulk(struct tide_progress *leader, bool skip_bulk)
{
	leader->skip_bulk = skip_bulk;
	tide_list_each(struct tide_progress, follower, &leader->followers, of_leader)
		follower->skip_bulk = skip_bulk;
}

void tide_rounds_run(struct tide_progress *leader, enum tide_round round)
{
	struct tide_rounds *rounds = &leader->rounds;
	bool caller_away = round == TIDE_ROUND_CALLER_AWAY;
	unsigned passes = tide_progress_passes(leader);
	uint64_t now = tide_progress_now(leader);

	assert(tide_lock_held(&leader->lock) && round != TIDE_ROUND_NONE);
	rounds->absent &= caller_away;
	leader->wakes_at = 0; /* awake: new timers need not wake it */
	leader->accessed = false;
	/* Bulk data is left to the caller, unless that has been away for long. */
	set_skip_bulk(leader, !leader->automatic && !leader->sleepers && !rounds->absent);

	tide_reactor_dispatch(&leader->control);
	tide_list_each(struct tide_progress, follower, &leader->followers, of_leader)
		tide_reactor_dispatch(&follower->control);
	tide_timers_run(&leader->timers, now);
	if (rounds->absent || (caller_away && !leader->sleepers && tide_progress_has_tasks(leader)))
		progress_for_caller(rounds, now);
	else if (!leader->sleepers)
		tide_progress_run_tasks(leader);
	if (leader->sleepers)
		tide_progress_arm(leader);

	set_skip_bulk(leader, false);
	if (leader->accessed)
		rounds->eager_until = now + EAGER_MS;
	passes = tide_progress_passes(leader) - passes;
	rounds->passes_seen += passes;
	rounds->passes_checked += passes;
	plan_next_round(rounds, caller_away, now);
}
