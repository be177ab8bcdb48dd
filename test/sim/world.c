#include "sim/world.h"

#include <string.h>

#include "sim/endpoint.h"
#include "util/hash.h"

void world_init(struct world *world, bool resumable)
{
	*world = (struct world){.resumable = resumable};
	for (unsigned side = 0; side < SIDES; side++)
		endpoint_init(world, side, FIRST_INCARNATION + side);
}

void world_copy(struct world *to, const struct world *from)
{
	*to = *from;
	for (unsigned side = 0; side < SIDES; side++)
		to->endpoints[side].link.config = &to->endpoints[side].config;
}

/* Hashing is a quarter of the search's time, so only the final result is mixed thoroughly. */
static inline uint64_t mix(uint64_t hash, uint64_t word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15U + 1;
	return hash ^ (hash >> 29);
}

static inline uint64_t mix_words(uint64_t hash, const uint64_t *words, size_t count)
{
	for (size_t i = 0; i < count; i++)
		hash = mix(hash, words[i]);
	return hash;
}

/* Only for objects that have no padding. */
static inline uint64_t mix_bytes(uint64_t hash, const void *object, size_t size)
{
	for (size_t done = 0; done < size; done += sizeof(uint64_t)) {
		uint64_t word = 0;

		memcpy(&word, (const uint8_t *) object + done, tide_min(size - done, sizeof(word)));
		hash = mix(hash, word);
	}
	return hash;
}

static uint64_t mix_queue(uint64_t hash, const struct queue *queue)
{
	hash = mix(hash, queue->count);
	for (size_t i = 0; i < queue->count; i++)
		hash = mix_bytes(hash, &queue->packets[i], sizeof(queue->packets[i]));
	return hash;
}

static uint64_t relative(uint64_t time, uint64_t now)
{
	return time == TIDE_NEVER ? (uint64_t) INT64_MAX : time - now;
}

static uint64_t mix_link(uint64_t hash, const struct tide_link *link, uint64_t now)
{
	const uint8_t flags[] = {(uint8_t) link->state,
				 link->live,
				 link->resumable,
				 link->offered,
				 link->patient,
				 (uint8_t) link->close.state,
				 (uint8_t) link->close.goal,
				 (uint8_t) (link->close.yields | link->close.eviction << 1)};
	const uint64_t words[] = {
		(uint64_t) link->cause,
		link->peer_incarnation,
		link->epoch,
		link->ping_ms,
		link->backoff_ms,
		relative(link->deadline, now),
		relative(link->close.deadline, now),
		relative(link->redial_at, now),
		relative(link->doubted_at, now),
		link->live ? relative(link->ping_at, now) : 0,
		link->live ? relative(link->ticked_at, now) : 0,
	};

	return mix_words(mix_bytes(hash, flags, sizeof(flags)), words, tide_count(words));
}

static uint64_t mix_endpoint(uint64_t hash, const struct endpoint *self)
{
	const uint8_t flags[] = {self->queued,	    (uint8_t) (self->in_av | self->watching << 1),
				 self->peer_active, self->closing,
				 self->stalled,	    self->rejoin,
				 self->heard,	    self->unborn};

	hash = mix(hash, self->config.incarnation);
	hash = mix(hash, self->started);
	hash = mix(hash, relative(self->detached_at, self->now));
	hash = mix(hash, relative(self->removed_at, self->now));
	hash = mix_bytes(hash, flags, sizeof(flags));
	hash = mix_bytes(hash, &self->credits, sizeof(self->credits));
	hash = mix_bytes(hash, &self->stream, sizeof(self->stream));
	return mix_link(mix_queue(hash, &self->kept), &self->link, self->now);
}

static uint64_t sockpair_fingerprint(const struct sockpair *sockpair)
{
	const uint8_t flags[] = {sockpair->dialler, sockpair->cut, sockpair->sockets[0],
				 sockpair->sockets[1]};
	uint64_t hash = mix_bytes(mix(0, sockpair->dialler_incarnation), flags, sizeof(flags));

	return mix_queue(mix_queue(hash, &sockpair->inboxes[0]), &sockpair->inboxes[1]);
}

uint64_t world_fingerprint(const struct world *world)
{
	const uint8_t flags[] = {world->resumable, world->last_epoch, world->restarts};
	uint64_t hash = mix_bytes(0, flags, sizeof(flags));

	for (unsigned side = 0; side < SIDES; side++)
		hash = mix_endpoint(hash, &world->endpoints[side]);
	for (const struct sockpair *sockpair = world->sockpairs;
	     sockpair < world->sockpairs + SOCKPAIRS_MAX; sockpair++) {
		if (sockpair->sockets[0] || sockpair->sockets[1])
			hash += tide_hash_mix(sockpair_fingerprint(sockpair), 0);
	}
	return tide_hash_mix(hash, 0);
}
