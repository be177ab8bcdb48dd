#include "proto/rx/post.h"

#include "proto/core/ctrl.h"
#include "proto/rx/fastpath.h"
#include "proto/rx/peer_prov.h"
#include "proto/rx/unexp.h"

static bool take_waiting(struct tide_srx *srx, struct tide_recv *recv, struct tide_message *message)
{
	struct tide_slice slice;
	bool used_up = tide_recv_cut_slice(srx, recv, message->envelope.size, &slice);

	tide_message_unlink(message);
	if (tide_unlikely(message->foreign)) {
		tide_foreign_start(message, &slice);
		return used_up;
	}
	tide_recv_fill(&message->envelope, &slice, message->bytes, message->length);
	tide_message_free(message);
	return used_up;
}

static struct tide_message *find_waiting(struct tide_srx *srx, const struct tide_recv *recv)
{
	struct tide_waiting *waiting = tide_match_find_waiting(
		&srx->matchers[tide_recv_is_tagged(recv)], &recv->posted.selector);

	return waiting ? tide_container(waiting, struct tide_message, waiting) : NULL;
}

static int make_origin(struct tide_srx *srx, fi_addr_t source, struct tide_origin **origin)
{
	struct tide_entry *entry = srx->table ? tide_table_at(srx->table, source) : NULL;
	struct tide_peer *peer = entry ? tide_peer_of_entry(srx->table, entry) : NULL;

	if (!entry)
		return -FI_EINVAL;
	*origin = peer ? tide_origin_get(tide_peer_primary(peer), srx) : NULL;
	return *origin ? 0 : -FI_ENOMEM;
}

/* Sets the selector's source, or frees the receive. */
static int direct(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	struct tide_origin *origin;
	int ret;

	recv->posted.selector.source = NULL;
	if (source == FI_ADDR_UNSPEC || !srx->directed)
		return 0;
	origin = tide_plain_origin(srx, source);
	ret = origin ? 0 : make_origin(srx, source, &origin);
	if (ret) {
		tide_recv_free(srx, recv);
		return ret;
	}
	recv->posted.selector.source = &origin->sources[tide_recv_is_tagged(recv)];
	return 0;
}

/* Returns whether waiting messages have used the receive up. */
static bool match_waiting(struct tide_srx *srx, struct tide_recv *recv)
{
	struct tide_message *message;

	recv->unposted = false;
	recv->error = 0;
	recv->used = recv->slices = 0;
	while ((message = find_waiting(srx, recv))) {
		if (take_waiting(srx, recv, message))
			return true;
	}
	return false;
}

int tide_recv_post(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	struct tide_matcher *matcher = &srx->matchers[tide_recv_is_tagged(recv)];
	int ret = direct(srx, recv, source);

	if (tide_unlikely(ret))
		return ret;
	if ((tide_list_empty(&matcher->waiting.all) && !(recv->flags & FI_MULTI_RECV)) ||
	    !match_waiting(srx, recv))
		tide_match_post(matcher, &recv->posted, recv->posted.selector.source);
	return 0;
}

static void discard(struct tide_message *message)
{
	tide_message_unlink(message);
	tide_reply_if_awaited(&message->envelope, 0);
	if (message->foreign)
		tide_foreign_discard(message);
	else
		tide_message_free(message);
}

static int peek(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags)
{
	struct tide_message *message;
	int ret = direct(srx, recv, source);

	if (ret)
		return ret;
	message = find_waiting(srx, recv);
	if (!message) {
		tide_recv_fail(srx, recv, FI_ENOMSG);
		return 0;
	}
	if (flags & FI_CLAIM)
		tide_message_claim(message, recv->context);
	tide_recv_report_found(srx, recv, &message->envelope);
	if (flags & FI_DISCARD)
		discard(message);
	return 0;
}

static int claim(struct tide_srx *srx, struct tide_recv *recv, uint64_t flags)
{
	struct tide_message *message = tide_message_find_claim(srx, recv->context);

	if (!message) {
		tide_recv_free(srx, recv);
		return -FI_EINVAL;
	}
	if (message->error) {
		tide_recv_fail(srx, recv, message->error);
		tide_message_free_tombstone(srx, message);
	} else if (flags & FI_DISCARD) {
		tide_recv_report_found(srx, recv, &message->envelope);
		discard(message);
	} else {
		take_waiting(srx, recv, message);
	}
	return 0;
}

int tide_recv_probe(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags)
{
	return flags & FI_PEEK ? peek(srx, recv, source, flags) : claim(srx, recv, flags);
}
