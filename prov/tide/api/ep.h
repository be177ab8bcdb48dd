/* Active endpoints. An ordinary one is a scalable one with a single context of each kind. */
#ifndef TIDE_API_EP_H
#define TIDE_API_EP_H

#include "api/context.h"
#include "proto/cm/ep.h"

enum tide_cm_state {
	TIDE_CM_IDLE,
	TIDE_CM_CONNECTING,
	TIDE_CM_CONNECTED,
	TIDE_CM_ENDED /* by a shutdown of either side, or a failure, once connected */
};

/* FI_EP_MSG only. */
struct tide_cm {
	enum tide_cm_state state;
	struct tide_addr partner;
	/* These events are allocated in advance, so that a lack of memory cannot lose one. */
	struct tide_event *first_event;
	struct tide_event *last_event;
};

/* It is a user of `core.worker`. Control calls change it under tide_context_lock. */
struct tide_fid_ep {
	struct tide_context context;
	struct tide_ep core; /* with the receive contexts */
	struct tide_cm_ep cm_ep;
	struct tide_tx_ctx *tx_ctxs;
	struct tide_srx *srxs; /* one for each receive context, unless a shared one is bound */
	uint64_t tx_ctxs_open; /* a bit for each context of a scalable endpoint */
	uint64_t rx_ctxs_open;
	/*
	 * A scalable endpoint that is bound to a shared context has no contexts of its own on that
	 * side, and takes those calls itself.
	 */
	bool has_tx_contexts;
	bool has_rx_contexts;
	struct fi_tx_attr tx_attr; /* what it was opened with, which its contexts inherit */
	struct fi_rx_attr rx_attr;
	/* The transports that it could use, before FI_OPT_SHARED_MEMORY_PERMITTED narrows them. */
	unsigned usable_transports;
	bool min_multi_recv_set;
	bool placed; /* its worker is final, as it is from the first fi_enable on */
	bool enabled;
	struct tide_fid_av *av;
	struct tide_eq *eq;
	struct tide_stx *stx;
	struct tide_cm cm;
};

int tide_fid_ep_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		     void *context);
int tide_fid_ep_open_scalable(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
			      void *context);

/* fi_enable, under tide_context_lock. Enabling twice is harmless. */
int tide_fid_ep_enable(struct tide_fid_ep *endpoint);

/* Gives -FI_ENOCQ if a side with those capabilities has nowhere to report. NULL is no side. */
int tide_check_reporting(const struct tide_tx_ctx *tx_ctx, uint64_t tx_caps,
			 const struct tide_rx_ctx *rx_ctx, uint64_t rx_caps);

/* In scalable.c. */
int tide_scalable_tx_open(struct fid_ep *scalable, int index, struct fi_tx_attr *attr,
			  struct fid_ep **fid, void *context);
int tide_scalable_rx_open(struct fid_ep *scalable, int index, struct fi_rx_attr *attr,
			  struct fid_ep **fid, void *context);

static inline bool tide_fid_ep_is_connected(const struct tide_fid_ep *endpoint)
{
	return endpoint->cm_ep.identity.connected;
}

#endif
