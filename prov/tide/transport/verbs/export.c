/*
 * The sender's side of an export. A registration gives no remote access, since every link shares
 * its protection domain. The key of a type 2 window works only on the queue pair that bound it
 * (rule S4). A protection domain for each pair would not do: Soft-RoCE checks the shared receive
 * buffers against the pair's.
 *
 * Making a window costs about as much as a registration, so windows are used again. The receiver
 * invalidates the key with the send that acknowledges the bytes. If it does not, the window is
 * destroyed.
 */
#include "transport/verbs/batch.h"

/* Up to this size, two copies cost less than the read's round trip. */
#define COPIED_MAX (64 * TIDE_KIB)

struct export
{
	struct tide_list member;
	struct ibv_mw *mw;
	struct tide_pin *pin;
	struct iovec range;
	uint64_t end; /* in the stream */
	uint32_t key;
	bool invalidated;
};

static void destroy(struct export *export)
{
	if (export->mw)
		ibv_dealloc_mw(export->mw);
	tide_list_unlink(&export->member);
	free(export);
}

/* Returns a spare export, which has a free window. The stream's window bounds their number. */
static struct export *spare_export(struct tide_verbs *verbs)
{
	struct export *export = tide_list_first(&verbs->out.spare_exports, struct export, member);

	if (export)
		return export;
	export = calloc(1, sizeof(*export));
	if (!export)
		return NULL;
	tide_list_append(&verbs->out.spare_exports, &export->member);
	export->mw = ibv_alloc_mw(verbs->device->pd, IBV_MW_TYPE_2);
	if (export->mw)
		return export;
	destroy(export);
	return NULL;
}

static struct export *start_export(struct tide_verbs *verbs, const struct tide_segment *segment,
				   size_t offset)
{
	struct export *export = spare_export(verbs);

	if (!export)
		return NULL;
	export->range = (struct iovec){segment->bytes + offset, segment->size - offset};
	export->pin = tide_verbs_pin(verbs->device, export->range, segment->mr_desc);
	if (!export->pin)
		return NULL;
	export->end = segment->position + segment->size;
	export->invalidated = false;
	tide_list_unlink(&export->member);
	tide_list_append(&verbs->out.exports, &export->member);
	return export;
}

static bool is_exportable(const struct tide_verbs *verbs, const struct tide_segment *segment,
			  size_t offset)
{
	return segment->zcopy && segment->size - offset > COPIED_MAX && verbs->device->can_export &&
	       verbs->recovery != TIDE_VERBS_ENDS && segment->position >= verbs->out.copy_until &&
	       !verbs->granting.untold;
}

size_t tide_batch_add_export(struct tide_batch *batch, const struct tide_segment *segment,
			     size_t offset, bool *refused)
{
	struct tide_verbs *verbs = batch->verbs;
	bool framed = segment->header && !offset && segment->next->next->trailer;
	const struct tide_segment *payload = framed ? segment->next : segment;
	enum tide_verbs_note_kind kind = framed ? TIDE_NOTE_FRAMED_EXPORT : TIDE_NOTE_EXPORT;
	union tide_verbs_note note;
	struct export *export;

	*refused = !is_exportable(verbs, payload, offset);
	if (*refused || !tide_batch_can_copy(batch, tide_verbs_note_size(kind)))
		return 0;
	export = start_export(verbs, payload, offset);
	if (!export) {
		verbs->out.copy_until = payload->position + payload->size;
		*refused = true;
		return 0;
	}
	export->key = tide_batch_add_bind(batch, export->mw, export->pin, export->range,
					  IBV_ACCESS_REMOTE_READ);
	note.export.from = (struct tide_rkey_desc){(uintptr_t) export->range.iov_base, export->key,
						   (uint32_t) export->range.iov_len};
	if (framed) {
		memcpy(&note.export.header, segment->bytes, sizeof(struct tide_frame));
		memcpy(&note.export.trailer, payload->next->bytes, sizeof(struct tide_frame));
	}
	tide_batch_add_note(batch, kind, &note);
	return export->range.iov_len + (framed ? 2 * sizeof(struct tide_frame) : 0);
}

void tide_verbs_note_invalidated(struct tide_verbs *verbs, uint32_t key)
{
	tide_list_each(struct export, export, &verbs->out.exports, member) {
		if (export->key == key && !export->invalidated) {
			export->invalidated = true;
			return;
		}
	}
}

void tide_verbs_end_exports(struct tide_carrier *carrier, uint64_t position)
{
	struct tide_verbs *verbs = tide_verbs_of(carrier);

	tide_list_each(struct export, export, &verbs->out.exports, member) {
		struct tide_pin *pin = export->pin;

		if (export->end > position)
			break;
		if (export->invalidated) {
			export->mw->rkey = export->key; /* libibverbs leaves this to its caller */
			tide_list_unlink(&export->member);
			tide_list_append(&verbs->out.spare_exports, &export->member);
		} else {
			destroy(export);
		}
		tide_verbs_unpin(verbs, pin);
	}
}

void tide_verbs_halt_exports(struct tide_verbs *verbs)
{
	tide_verbs_end_exports(&verbs->carrier, UINT64_MAX);
	tide_list_each(struct export, export, &verbs->out.spare_exports, member)
		destroy(export);
}

bool tide_verbs_has_exported(const struct tide_verbs *verbs, const void *base, size_t size)
{
	tide_list_each(struct export, export, &verbs->out.exports, member) {
		if (tide_ranges_overlap(export->range.iov_base, export->range.iov_len, base, size))
			return true;
	}
	return false;
}
