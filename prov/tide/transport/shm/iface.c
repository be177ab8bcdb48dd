/* Finds the rings that have records: by polling the hot ones, and through the bell. */
#include <assert.h>
#include <errno.h>

#include "transport/iface.h"
#include "transport/shm/memfd.h"
#include "transport/shm/read.h"
#include "util/memory.h"
#include "util/process.h"

/*
 * A hot ring that brings nothing from one sweep to the next goes cold. A sweep interrupts the
 * caller, so it is rare unless a ring has something to gain.
 */
#define SWEEP_SOON_MS 50
#define SWEEP_MS 500

/* At least one whole millisecond, in which any processor's store buffer drains. */
#define SECOND_LOOK_MS 2

static void set_attention(struct tide_shm *shm, enum tide_ring_attention attention)
{
	shm->attention = attention;
	atomic_exchange(&shm->reader.ring->attention, attention);
}

/* Leaving TIDE_RING_POLLED can delay a record, which a worker that sleeps would risk often. */
static enum tide_ring_attention attention_when_hot(const struct tide_shm_iface *iface)
{
	return iface->slept || iface->progress->sleepers ? TIDE_RING_WARY : TIDE_RING_POLLED;
}

static void sweep_later(struct tide_shm_iface *iface)
{
	bool soon =
		iface->hot_count == TIDE_SHM_HOT_MAX || attention_when_hot(iface) == TIDE_RING_WARY;

	if (iface->sweep.when != TIDE_NEVER && (iface->sweeps_soon || !soon))
		return;
	iface->sweeps_soon = soon;
	tide_progress_set_timer(iface->progress, &iface->sweep,
				tide_progress_now(iface->progress) +
					(soon ? SWEEP_SOON_MS : SWEEP_MS));
}

static void set_hot_count(struct tide_shm_iface *iface, unsigned count)
{
	assert(count <= TIDE_SHM_HOT_MAX);
	iface->hot_count = count;
	iface->all->polls_memory = count;
}

static void warm_up(struct tide_shm *shm)
{
	struct tide_shm_iface *iface = shm->iface;

	assert(shm->attention == TIDE_RING_COLD && iface->hot_count < TIDE_SHM_HOT_MAX);
	iface->hot[iface->hot_count] = shm;
	set_hot_count(iface, iface->hot_count + 1);
	shm->swept_at_line = shm->reader.line - 1;
	shm->pace = tide_pace_at(shm->reader.line);
	set_attention(shm, attention_when_hot(iface));
	sweep_later(iface);
}

/*
 * Rings our own bell for records that are in a ring already, since the writer will not. A stalled
 * channel is left to its task.
 */
static void ring_own_bell(struct tide_shm *shm)
{
	if (tide_ring_has_record(&shm->reader) && !shm->channel.stalled)
		tide_bell_ring(shm->iface->bell, shm->bell_bit);
}

static void look_again(struct tide_timer *timer)
{
	ring_own_bell(tide_container(timer, struct tide_shm, second_look));
}

/*
 * Stops polling the hot rings from `first` on. The writer of a polled ring does not fence, so it
 * may miss the change while its last stamp is still in its store buffer. A second look finds that
 * record; a barrier would find it at once, but interrupt every process that uses tide on the host.
 */
static void cool_down(struct tide_shm_iface *iface, unsigned first)
{
	for (unsigned i = first; i < iface->hot_count; i++) {
		struct tide_shm *shm = iface->hot[i];
		bool unfenced = shm->attention == TIDE_RING_POLLED;

		set_attention(shm, TIDE_RING_COLD);
		if (unfenced)
			tide_progress_set_timer(iface->progress, &shm->second_look,
						tide_progress_now(iface->progress) +
							SECOND_LOOK_MS);
		tide_shm_make_room(shm);
		ring_own_bell(shm);
	}
	set_hot_count(iface, first);
}

static void sweep(struct tide_timer *timer)
{
	struct tide_shm_iface *iface = tide_container(timer, struct tide_shm_iface, sweep);
	unsigned active = 0;

	for (unsigned i = 0; i < iface->hot_count; i++) {
		struct tide_shm *shm = iface->hot[i];

		if (shm->swept_at_line == shm->reader.line)
			continue;
		shm->swept_at_line = shm->reader.line;
		if (shm->attention < attention_when_hot(iface))
			set_attention(shm, TIDE_RING_POLLED);
		iface->hot[i] = iface->hot[active];
		iface->hot[active++] = shm;
	}
	cool_down(iface, active);
	if (active)
		sweep_later(iface);
	iface->slept = false;
}

static void read_cold(struct tide_shm *shm)
{
	struct tide_shm_iface *iface = shm->iface;

	if (shm->attention != TIDE_RING_COLD || !tide_ring_has_record(&shm->reader))
		return;
	if (iface->hot_count < TIDE_SHM_HOT_MAX) {
		warm_up(shm);
	} else {
		tide_shm_read(shm, TIDE_BATCH_MAX);
		ring_own_bell(shm);
	}
}

static TIDE_NOINLINE bool read_hot(struct tide_shm_iface *iface, unsigned first)
{
	bool came = false;

	for (unsigned i = first; i < iface->hot_count; i++) {
		if (tide_shm_needs_poll(iface->hot[i]))
			came |= tide_shm_poll(iface->hot[i]);
	}
	return came;
}

static TIDE_NOINLINE bool read_rung(struct tide_shm_iface *iface)
{
	uint64_t words = atomic_exchange(&iface->bell->rung_words, 0) % (1ULL << TIDE_BELL_WORDS);

	for (; words; words &= words - 1) {
		size_t word = (size_t) __builtin_ctzll(words);
		uint64_t bits = atomic_exchange(&iface->bell->words[word], 0);

		for (; bits; bits &= bits - 1) {
			size_t bit = 64 * word + (size_t) __builtin_ctzll(bits);

			tide_list_each(struct tide_shm, shm, &iface->by_bit[bit], of_bit)
				read_cold(shm);
		}
	}
	read_hot(iface, 0);
	return true;
}

/* The work is in functions of its own, so a poll that finds nothing saves no registers. */
static bool poll_rings(struct tide_poller *poller)
{
	struct tide_shm_iface *iface = tide_container(poller, struct tide_shm_iface, poller);

	if (tide_unlikely(atomic_load_explicit(&iface->bell->rung_words, memory_order_relaxed)))
		return read_rung(iface);
	for (unsigned i = 0; i < iface->hot_count; i++) {
		if (tide_shm_needs_poll(iface->hot[i]))
			return i + 1 == iface->hot_count ? tide_shm_poll(iface->hot[i])
							 : read_hot(iface, i);
	}
	return false;
}

static bool arm(struct tide_poller *poller)
{
	struct tide_shm_iface *iface = tide_container(poller, struct tide_shm_iface, poller);
	const struct tide_progress *leader = tide_progress_leader(iface->progress);
	bool quiet = true;

	/* A stand-in's sleep says nothing of what the caller will do when it is back. */
	iface->slept |= leader->sleepers > leader->covered;
	cool_down(iface, 0);
	/* Sequentially consistent, as the peers' side is: one of the two sees the other. */
	atomic_store(&iface->bell->asleep, ++iface->sleeps);
	tide_list_each(struct tide_shm, shm, &iface->blocked, blocked) {
		struct tide_ring *ring = shm->writer.ring;

		/* The next pass puts it back here if it is still blocked. */
		tide_list_remove(&shm->blocked);
		atomic_store(&ring->wants_room, 1);
		atomic_fetch_add(&ring->consumed, 0);
		quiet &= !tide_ring_refresh(&shm->writer);
	}
	return quiet && !atomic_load(&iface->bell->rung_words);
}

struct tide_shm_iface *tide_shm_iface_of(struct tide_iface *all)
{
	struct tide_shm_iface *iface = all->state[TIDE_SHM];

	if (iface)
		return iface;
	iface = malloc(sizeof(*iface));
	if (!iface)
		return NULL;
	*iface = (struct tide_shm_iface){
		.poller = {.poll = poll_rings, .arm = arm},
		.progress = all->progress,
		.all = all,
		.bell_fd = -1,
	};
	tide_list_init(&iface->poller.member);
	tide_list_init(&iface->blocked);
	tide_timer_init(&iface->sweep, sweep);
	all->state[TIDE_SHM] = iface;
	return iface;
}

void tide_shm_iface_destroy(struct tide_iface *all)
{
	struct tide_shm_iface *iface = all->state[TIDE_SHM];

	assert(!iface || !iface->channels);
	free(iface);
	all->state[TIDE_SHM] = NULL;
}

static void drop_bell(struct tide_shm_iface *iface)
{
	assert(!iface->hot_count);
	tide_list_remove(&iface->poller.member);
	tide_progress_set_timer(iface->progress, &iface->sweep, TIDE_NEVER);
	tide_memfd_unmap(iface->bell, sizeof(*iface->bell));
	tide_fd_close(&iface->bell_fd);
	free(iface->by_bit);
	iface->bell = NULL;
	iface->by_bit = NULL;
}

static int make_bell(struct tide_shm_iface *iface)
{
	void *bell = NULL;
	int fd;

	iface->by_bit = malloc((size_t) TIDE_BELL_BITS * sizeof(*iface->by_bit));
	if (!iface->by_bit)
		return -ENOMEM;
	for (unsigned bit = 0; bit < TIDE_BELL_BITS; bit++)
		tide_list_init(&iface->by_bit[bit]);
	fd = tide_memfd_create("tide bell", sizeof(*iface->bell), &bell);
	if (fd < 0)
		return fd;
	iface->bell = bell;
	iface->bell_fd = fd;
	tide_list_append(&iface->progress->pollers, &iface->poller.member);
	return 0;
}

int tide_shm_iface_add(struct tide_shm_iface *iface, struct tide_shm *shm)
{
	shm->iface = iface;
	shm->bell_bit = iface->next_bit++ % TIDE_BELL_BITS;
	tide_list_init(&shm->of_bit);
	tide_list_init(&shm->blocked);
	tide_timer_init(&shm->second_look, look_again);
	return iface->channels++ ? 0 : make_bell(iface);
}

void tide_shm_iface_start(struct tide_shm *shm)
{
	tide_list_append(&shm->iface->by_bit[shm->bell_bit], &shm->of_bit);
	ring_own_bell(shm);
}

void tide_shm_iface_remove(struct tide_shm *shm)
{
	struct tide_shm_iface *iface = shm->iface;

	tide_list_remove(&shm->of_bit);
	tide_list_remove(&shm->blocked);
	tide_progress_set_timer(iface->progress, &shm->second_look, TIDE_NEVER);
	for (unsigned i = 0; i < iface->hot_count; i++) {
		if (iface->hot[i] != shm)
			continue;
		iface->hot[i] = iface->hot[iface->hot_count - 1];
		set_hot_count(iface, iface->hot_count - 1);
	}
	if (!--iface->channels)
		drop_bell(iface);
}
