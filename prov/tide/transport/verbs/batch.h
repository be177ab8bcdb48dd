/* A batch is a chain of work requests that one call posts, and so one doorbell. See send.c. */
#ifndef TIDE_TRANSPORT_VERBS_BATCH_H
#define TIDE_TRANSPORT_VERBS_BATCH_H

#include "transport/verbs/qp.h"

struct tide_batch {
	struct tide_verbs *verbs;
	size_t count;
	bool awaited; /* the last request must complete, so that its room comes back */
	struct ibv_send_wr requests[TIDE_VERBS_BATCH];
	struct ibv_sge parts[TIDE_VERBS_BATCH];
	union tide_verbs_note notes[TIDE_VERBS_BATCH];
};

static inline void tide_batch_begin(struct tide_batch *batch, struct tide_verbs *verbs)
{
	batch->verbs = verbs;
	batch->count = 0;
	batch->awaited = false;
}

/* Posts what the batch holds, and begins it again. */
void tide_batch_post(struct tide_batch *batch);

/*
 * Says whether the send queue has room for that many requests, beside those kept for reads and a
 * probe. It posts the batch if that has no room itself.
 */
bool tide_batch_make_room(struct tide_batch *batch, size_t requests);

struct ibv_send_wr *tide_batch_add(struct tide_batch *batch, enum ibv_wr_opcode opcode,
				   struct ibv_sge part);

/* The latest request uses the application's memory. Returns its number. */
static inline uint32_t tide_batch_expose(struct tide_batch *batch)
{
	struct tide_verbs_sending *out = &batch->verbs->out;

	batch->requests[batch->count - 1].send_flags |= IBV_SEND_SIGNALED;
	batch->awaited = out->exposing = true;
	out->last_exposing = out->posted;
	return out->posted;
}

/* Claims contiguous room in the ring for the next request. NULL if there is none. */
uint8_t *tide_batch_claim(struct tide_batch *batch, size_t size);
bool tide_batch_can_claim(const struct tide_batch *batch, size_t size);

/* Whether tide_batch_add_copy would find room. */
bool tide_batch_can_copy(const struct tide_batch *batch, size_t size);

/* Adds a request whose bytes go inline or through the ring. They must last until it is posted. */
struct ibv_send_wr *tide_batch_add_copy(struct tide_batch *batch, enum ibv_wr_opcode opcode,
					const void *bytes, size_t size);

void tide_batch_add_note(struct tide_batch *batch, enum tide_verbs_note_kind kind,
			 const union tide_verbs_note *note);

/* Adds the binding of a free type 2 window, and returns the key that it then has. */
uint32_t tide_batch_add_bind(struct tide_batch *batch, struct ibv_mw *mw,
			     const struct tide_pin *pin, struct iovec range, unsigned access);

/* In export.c. Returns how much of the stream it took, which is 0 while there is no room. */
size_t tide_batch_add_export(struct tide_batch *batch, const struct tide_segment *segment,
			     size_t offset, bool *refused);

#endif
