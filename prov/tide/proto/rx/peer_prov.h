/*
 * Messages that another provider carries into one of tide's receive contexts, by fi_peer(3). tide
 * matches them and completes their receives; the other provider keeps and moves their bytes.
 *
 * tide calls that provider only from within the application's own calls, never from progress, and
 * with the lock held. The provider may call back in from there, so every call out is made with the
 * queues in order, and nothing is remembered across it that a call back in could free.
 */
#ifndef TIDE_PROTO_RX_PEER_PROV_H
#define TIDE_PROTO_RX_PEER_PROV_H

#include "compat/ofi_peer.h"
#include "proto/rx/unexp.h"

/* One other provider. To the receive context it is one more endpoint. */
struct tide_peer_prov {
	struct tide_fid_peer_srx fid;
	struct tide_rx_ctx rx_ctx;
	struct tide_progress *progress;
	struct tide_peer *nobody; /* the sender of what is from no entry of the table */
	struct tide_pool pool;
	struct tide_list prov_msgs;
	struct tide_list nameless; /* loans whose senders the provider may come to know */
};

/* The entry that one of the other provider's messages has been given. */
struct tide_prov_msg;

/* The caller fills in `fid`, and binds the receiver. */
int tide_peer_prov_open(struct tide_peer_prov *peer_prov, struct tide_srx *srx);

/* The other provider has closed its endpoints. Cancels the receives that it left unfinished. */
void tide_peer_prov_close(struct tide_peer_prov *peer_prov);

/* Take and give up the lock for a call from the other provider, unless this thread holds it. */
void tide_peer_prov_enter(struct tide_peer_prov *peer_prov);
void tide_peer_prov_leave(struct tide_peer_prov *peer_prov);

/* An address for the other provider to report, which no later owner of the index answers to. */
fi_addr_t tide_peer_prov_id(const struct tide_av *av, const struct tide_av_entry *entry);

/* Who is meant by an index or an id. */
struct tide_av_id tide_peer_prov_av_id(const struct tide_peer_prov *peer_prov, fi_addr_t addr);

/* Between the other provider's pointer to an entry and the loan. */
struct tide_prov_msg *tide_prov_msg_of(void *entry);
struct tide_peer_prov *tide_prov_msg_provider(const struct tide_prov_msg *prov_msg);

/* The owner's operations of fi_peer(3). */
int tide_peer_prov_get(struct tide_peer_prov *peer_prov, const struct tide_peer_match_attr *attr,
		       bool tagged, void **entry);
int tide_peer_prov_queue(struct tide_prov_msg *prov_msg);
void tide_peer_prov_name_senders(struct tide_peer_prov *peer_prov,
				 fi_addr_t (*get_addr)(void *entry));
void tide_peer_prov_free(struct tide_prov_msg *prov_msg);

/* The other provider has completed a receive, whose context is the loan. */
void tide_peer_prov_done(struct tide_prov_msg *prov_msg, uint64_t flags, uint64_t data, int error);

/* The other provider has completed anything else. `failure` is NULL for a success. */
void tide_peer_prov_complete(struct tide_peer_prov *peer_prov,
			     const struct tide_completion *completion,
			     const struct tide_failure *failure);

/* For a message that is `peer_prov` and has been unlinked. Both free it. */
void tide_peer_prov_start(struct tide_unexp *message, const struct tide_slice *slice);
void tide_peer_prov_discard(struct tide_unexp *message);

/* Discards the peer's waiting messages, and dooms the receives that are being filled from it. */
void tide_peer_prov_purge(struct tide_peer_queues *queues, struct tide_purged *purged);

/* How many receives other providers are filling from the peer. */
size_t tide_peer_prov_count_matched(const struct tide_peer_queues *queues);

#endif
