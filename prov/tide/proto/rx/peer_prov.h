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

/* One peer provider. To the receive context it is one more endpoint. */
struct tide_peer_prov {
	struct tide_fid_peer_srx fid;
	struct tide_rx_ctx rx_ctx;
	struct tide_progress *progress;
	struct tide_peer *unknown_peer; /* stands for any sender that is not in the AV */
	struct tide_pool pool;
	struct tide_list prov_msgs;
	struct tide_list unidentified; /* messages whose senders the provider may identify later */
};

/* One message of a peer provider, with the struct fi_peer_rx_entry that tide gave out for it. */
struct tide_prov_msg;

/* The caller fills in `fid`, and binds the CQ to `rx_ctx`. */
int tide_peer_prov_open(struct tide_peer_prov *peer_prov, struct tide_srx *srx);

/* The other provider has closed its endpoints. Cancels the receives that it left unfinished. */
void tide_peer_prov_close(struct tide_peer_prov *peer_prov);

/* Take and give up the lock for a call from the other provider, unless this thread holds it. */
void tide_peer_prov_enter(struct tide_peer_prov *peer_prov);
void tide_peer_prov_leave(struct tide_peer_prov *peer_prov);

/*
 * The id that the peer provider reports for an AV entry. It never matches a later owner of the
 * index.
 */
fi_addr_t tide_peer_prov_id(const struct tide_av *av, const struct tide_av_entry *entry);

/* The AV entry that an index or such an id names, or all zeros if there is none. */
struct tide_av_id tide_peer_prov_av_id(const struct tide_peer_prov *peer_prov, fi_addr_t addr);

/* Find a message from the peer provider's pointer to its entry, and the provider from a message. */
struct tide_prov_msg *tide_prov_msg_of(void *entry);
struct tide_peer_prov *tide_prov_msg_provider(const struct tide_prov_msg *prov_msg);

/* The owner's operations of fi_peer(3). */
int tide_peer_prov_get(struct tide_peer_prov *peer_prov, const struct tide_peer_match_attr *attr,
		       bool tagged, void **entry);
int tide_peer_prov_queue(struct tide_prov_msg *prov_msg);
void tide_peer_prov_name_senders(struct tide_peer_prov *peer_prov,
				 fi_addr_t (*get_addr)(void *entry));
void tide_peer_prov_free(struct tide_prov_msg *prov_msg);

/* The peer provider has filled a receive. The context of its completion is `prov_msg`. */
void tide_peer_prov_done(struct tide_prov_msg *prov_msg, uint64_t flags, uint64_t data, int error);

/* The other provider has completed anything else. `failure` is NULL for a success. */
void tide_peer_prov_complete(struct tide_peer_prov *peer_prov,
			     const struct tide_completion *completion,
			     const struct tide_failure *failure);

/* Start or discard an unlinked unexpected message that has `peer_prov` set. Both free it. */
void tide_peer_prov_start(struct tide_unexp *message, const struct tide_slice *slice);
void tide_peer_prov_discard(struct tide_unexp *message);

/*
 * Discards the peer's unexpected messages that peer providers carry. Receives that they are filling
 * complete with FI_ECANCELED once they are done.
 */
void tide_peer_prov_purge(struct tide_peer_queues *queues, struct tide_purged *purged);

/* How many receives other providers are filling from the peer. */
size_t tide_peer_prov_count_matched(const struct tide_peer_queues *queues);

#endif
