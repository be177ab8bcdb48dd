#include "proto/core/srx.h"

#include "proto/core/ep.h"
#include "proto/rx/peer_prov.h"

#define MIN_MULTI_RECV_DEFAULT 64

void tide_srx_init(struct tide_srx *srx, struct tide_engine *engine, bool directed)
{
	*srx = (struct tide_srx){
		.engine = engine,
		.directed = directed,
		.min_multi_recv = MIN_MULTI_RECV_DEFAULT,
		.own = {.srx = srx, .completion = FI_COMPLETION},
	};
	for (size_t i = 0; i < tide_count(srx->matchers); i++)
		tide_matcher_init(&srx->matchers[i]);
	tide_list_init(&srx->held);
	tide_hash_init(&srx->claims);
	tide_list_init(&srx->origins);
	tide_list_init(&srx->receivers);
	tide_list_append(&engine->srxs, &srx->member);
}

static void drop_origin(struct tide_origin *origin)
{
	struct tide_peer *peer = tide_peer_hold(origin->peer);

	tide_origin_purge(origin, &(struct tide_purged){0});
	tide_origin_destroy(origin);
	tide_peer_release(peer);
}

void tide_srx_destroy(struct tide_srx *srx)
{
	tide_srx_end_posted(srx, 0);
	tide_list_each(struct tide_origin, origin, &srx->origins, of_srx)
		drop_origin(origin);
	tide_message_free_claims(srx);
	for (size_t i = 0; i < tide_count(srx->matchers); i++)
		tide_matcher_destroy(&srx->matchers[i]);
	tide_list_unlink(&srx->member);
}

/* A connected endpoint's peer is in no table, and keeps what it has. */
void tide_srx_drop_table(struct tide_srx *srx)
{
	tide_list_each(struct tide_origin, origin, &srx->origins, of_srx) {
		if (origin->peer->table)
			drop_origin(origin);
	}
	srx->table = NULL;
}

static bool table_is_in_use(const struct tide_srx *srx)
{
	tide_list_each(struct tide_receiver, receiver, &srx->receivers, of_srx) {
		/* One without a port stands for another provider, which holds our indices. */
		if (!receiver->port || receiver->port->table == srx->table)
			return true;
	}
	return false;
}

int tide_srx_use_table(struct tide_srx *srx, struct tide_table *table)
{
	if (srx->table && srx->table != table) {
		if (table_is_in_use(srx))
			return -FI_EINVAL;
		tide_srx_drop_table(srx);
	}
	srx->table = table;
	return 0;
}

void tide_srx_add_receiver(struct tide_srx *srx, struct tide_receiver *receiver)
{
	receiver->srx = srx;
	tide_list_append(&srx->receivers, &receiver->of_srx);
}

static void drop_if_from(struct tide_message *message, void *receiver)
{
	if (message->envelope.receiver == receiver)
		tide_message_drop(message, FI_ECANCELED);
}

void tide_srx_remove_receiver(struct tide_receiver *receiver)
{
	tide_list_each(struct tide_origin, origin, &receiver->srx->origins, of_srx)
		tide_message_visit(origin, drop_if_from, receiver);
	tide_list_unlink(&receiver->of_srx);
	receiver->srx = NULL;
}

struct tide_receiver *tide_srx_reporter(struct tide_srx *srx)
{
	struct tide_receiver *oldest =
		tide_list_first(&srx->receivers, struct tide_receiver, of_srx);

	return oldest && !srx->own.cq ? oldest : &srx->own;
}

static struct tide_recv *recv_of(struct tide_posted *posted)
{
	return posted ? tide_container(posted, struct tide_recv, posted) : NULL;
}

void tide_srx_end_posted(struct tide_srx *srx, int error)
{
	for (size_t i = 0; i < tide_count(srx->matchers); i++) {
		struct tide_recv *recv;

		while ((recv = recv_of(tide_match_next_posted(&srx->matchers[i], NULL))))
			tide_recv_withdraw(srx, recv, error);
	}
}

bool tide_srx_cancel(struct tide_srx *srx, const void *context)
{
	for (size_t i = 0; i < tide_count(srx->matchers); i++) {
		struct tide_posted *posted = NULL;

		while ((posted = tide_match_next_posted(&srx->matchers[i], posted))) {
			if (recv_of(posted)->context == context) {
				tide_recv_withdraw(srx, recv_of(posted), FI_ECANCELED);
				return true;
			}
		}
	}
	return false;
}

uint64_t tide_origin_end_posted(struct tide_origin *origin, int error)
{
	uint64_t count = 0;

	for (size_t i = 0; i < tide_count(origin->sources); i++) {
		tide_list_each(struct tide_posted, posted, &origin->sources[i].posted, of_source) {
			tide_recv_withdraw(origin->srx, recv_of(posted), error);
			count++;
		}
	}
	return count;
}

static void purge_message(struct tide_message *message, void *purged)
{
	tide_message_purge(message, purged);
}

void tide_origin_purge(struct tide_origin *origin, struct tide_purged *purged)
{
	purged->posted += tide_origin_end_posted(origin, FI_ECANCELED);
	tide_foreign_purge(origin, purged);
	tide_message_visit(origin, purge_message, purged);
}
