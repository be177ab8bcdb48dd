#include "proto/rx/post.h"

#include "proto/core/ctrl.h"
#include "proto/rx/arrival.h"
#include "proto/rx/fastpath.h"
#include "proto/rx/peer_prov.h"
#include "proto/rx/unexp.h"

static TIDE_NOINLINE bool take_unexp(struct tide_srx *srx, struct tide_recv *recv,
				     struct tide_unexp *message)
{
	struct tide_slice slice;
	bool used_up = tide_recv_cut_slice(srx, recv, message->envelope.size, &slice);

	tide_unexp_unlink(message);
	if (tide_unlikely(message->peer_prov)) {
		tide_peer_prov_start(message, &slice);
		return used_up;
	}
	tide_arrival_fill(&message->envelope, &slice, message->bytes, message->length);
	tide_ctrl_push_if_awaited(&message->envelope);
	tide_unexp_free(message);
	return used_up;
}

static struct tide_unexp *find_unexp(struct tide_srx *srx, const struct tide_recv *recv)
{
	struct tide_match_unexp *unexp = tide_match_find_unexp(
		&srx->matchers[tide_recv_is_tagged(recv)], &recv->posted.selector);

	return unexp ? tide_container(unexp, struct tide_unexp, unexp) : NULL;
}

static int make_queues(struct tide_srx *srx, fi_addr_t source, struct tide_peer_queues **queues)
{
	struct tide_av_entry *entry = srx->av ? tide_av_at(srx->av, source) : NULL;
	struct tide_peer *peer = entry ? tide_peer_of_entry(srx->av, entry) : NULL;

	if (!entry)
		return -FI_EINVAL;
	*queues = peer ? tide_peer_queues_get(tide_peer_primary(peer), srx) : NULL;
	return *queues ? 0 : -FI_ENOMEM;
}

static int direct_at_peer(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	struct tide_peer_queues *queues = tide_fastpath_queues(srx, source);
	int ret = queues ? 0 : make_queues(srx, source, &queues);

	if (!ret && tide_unlikely(srx->watch))
		ret = srx->watch(queues);
	if (!ret)
		recv->posted.selector.source = &queues->sources[tide_recv_is_tagged(recv)];
	return ret;
}

static int direct_at_key(const struct tide_srx *srx, struct tide_recv *recv, fi_addr_t handle)
{
	recv->posted.selector.group =
		srx->av ? tide_keyring_number(&srx->av->table->keyring, handle) : 0;
	return recv->posted.selector.group ? 0 : -FI_EINVAL;
}

/* Sets the selector's source or group, or frees the receive. */
static int direct(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	bool directs = tide_srx_directs(srx, tide_recv_is_tagged(recv));
	int ret = 0;

	recv->posted.selector.source = NULL;
	if (source == FI_ADDR_UNSPEC)
		return 0;
	/* FI_AUTH_KEY needs directed receives, or the receive would take other keys' messages. */
	if (tide_unlikely(recv->flags & TIDE_FI_AUTH_KEY))
		ret = directs ? direct_at_key(srx, recv, source) : -FI_EINVAL;
	else if (directs)
		ret = direct_at_peer(srx, recv, source);
	if (ret)
		tide_recv_free(srx, recv);
	return ret;
}

/* Returns whether unexpected messages have used the receive up. */
static bool match_unexp(struct tide_srx *srx, struct tide_recv *recv)
{
	struct tide_unexp *message;

	recv->unposted = false;
	recv->error = 0;
	recv->used = recv->slices = 0;
	while ((message = find_unexp(srx, recv))) {
		if (tide_fastpath_take_unexp(recv, message)) {
			tide_recv_free(srx, recv);
			return true;
		}
		if (take_unexp(srx, recv, message))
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
	if ((tide_list_empty(&matcher->unexp.all) && !(recv->flags & FI_MULTI_RECV)) ||
	    !match_unexp(srx, recv))
		tide_match_post(matcher, &recv->posted, recv->posted.selector.source);
	return 0;
}

static void discard(struct tide_unexp *message)
{
	tide_unexp_unlink(message);
	tide_ctrl_fin_if_awaited(&message->envelope, 0);
	tide_ctrl_push_if_awaited(&message->envelope);
	if (message->peer_prov)
		tide_peer_prov_discard(message);
	else
		tide_unexp_free(message);
}

static int peek(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags)
{
	struct tide_unexp *message;
	int ret = direct(srx, recv, source);

	if (ret)
		return ret;
	message = find_unexp(srx, recv);
	if (!message) {
		tide_recv_fail(srx, recv, FI_ENOMSG);
		return 0;
	}
	if (flags & FI_CLAIM)
		tide_unexp_claim(message, recv->context);
	tide_recv_report_found(srx, recv, &message->envelope);
	if (flags & FI_DISCARD)
		discard(message);
	return 0;
}

static int claim(struct tide_srx *srx, struct tide_recv *recv, uint64_t flags)
{
	struct tide_unexp *message = tide_unexp_find_claim(srx, recv->context);

	if (!message) {
		tide_recv_free(srx, recv);
		return -FI_EINVAL;
	}
	if (message->error) {
		tide_recv_fail(srx, recv, message->error);
		tide_unexp_free_tombstone(srx, message);
	} else if (flags & FI_DISCARD) {
		tide_recv_report_found(srx, recv, &message->envelope);
		discard(message);
	} else {
		take_unexp(srx, recv, message);
	}
	return 0;
}

int tide_recv_probe(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source, uint64_t flags)
{
	return flags & FI_PEEK ? peek(srx, recv, source, flags) : claim(srx, recv, flags);
}
