/* What tide offers, apart from addresses: the two halves of fi_getinfo's work on attributes. */
#ifndef TIDE_API_INFO_OFFER_H
#define TIDE_API_INFO_OFFER_H

#include <string.h>

#include <rdma/fi_ext_tide.h>

#include "compat/ofi.h"
#include "link/keyring.h"
#include "proto/core/limits.h"

#define TIDE_FABRIC_NAME "tide"
#define TIDE_LOCAL_FABRIC_NAME "tide-local" /* of interfaces that other hosts cannot reach */
#define TIDE_PROTOCOL_VERSION TIDE_WIRE_VERSION

static inline bool tide_is_fabric_name(const char *name)
{
	return !strcmp(name, TIDE_FABRIC_NAME) || !strcmp(name, TIDE_LOCAL_FABRIC_NAME);
}

/* Nothing but memory and descriptors bounds a domain's objects, yet a number must be given. */
#define TIDE_OBJECTS_MAX ((size_t) 1 << 16)
#define TIDE_MR_MAX ((size_t) 1 << 24)

#define TIDE_CAPS_MESSAGES (FI_MSG | FI_TAGGED)
#define TIDE_CAPS_MEMORY (FI_RMA | FI_ATOMIC)
#define TIDE_CAPS_SINCE_2_0 (TIDE_FI_TAGGED_DIRECTED_RECV | TIDE_FI_TAGGED_MULTI_RECV)
#define TIDE_CAPS_TX                                                                               \
	(TIDE_CAPS_MESSAGES | TIDE_CAPS_MEMORY | FI_SEND | FI_READ | FI_WRITE | FI_FENCE |         \
	 FI_NAMED_RX_CTX)
#define TIDE_CAPS_RX                                                                               \
	(TIDE_CAPS_MESSAGES | TIDE_CAPS_MEMORY | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE |      \
	 FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_RMA_EVENT |             \
	 TIDE_CAPS_SINCE_2_0)
#define TIDE_CAPS_DOMAIN (FI_LOCAL_COMM | FI_REMOTE_COMM | TIDE_FI_AV_USER_ID)

#define TIDE_COMPLETION_LEVELS                                                                     \
	(FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE)
#define TIDE_TX_OP_FLAGS (FI_COMPLETION | FI_INJECT | TIDE_COMPLETION_LEVELS | FI_FENCE)
#define TIDE_RX_OP_FLAGS (FI_COMPLETION | FI_MULTI_RECV | TIDE_COMPLETION_LEVELS)

#define TIDE_ORDER                                                                                 \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | \
	 FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |         \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

/*
 * An application's fi_info with nothing missing: what it left out, and what its API version does
 * not have, is zero and so a wildcard. The pointers inside are borrowed.
 */
struct tide_hints {
	uint32_t version;
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct tide_domain_attr_tail domain_tail;
	struct fi_fabric_attr fabric;
};

/* Copies an application's hints. `info` may be NULL. */
void tide_hints_read(struct tide_hints *hints, uint32_t version, const struct fi_info *info);

static inline bool tide_hints_keys_in_av(const struct tide_hints *hints)
{
	return hints->domain.auth_key_size == TIDE_FI_AV_AUTH_KEY;
}

/*
 * How many authorization keys an endpoint can have. More than one means that FI_AV_AUTH_KEY works.
 */
size_t tide_offer_auth_keys(enum fi_ep_type type, uint32_t version);

/* Whether an endpoint of that type can be all that the hints ask. Logs why not. */
bool tide_hints_fit(const struct tide_hints *hints, enum fi_ep_type type);

/* Every capability that an endpoint of that type can have under that API version. */
uint64_t tide_offer_caps(enum fi_ep_type type, uint32_t version);

/*
 * The capabilities that an object and its context share, with modifiers spelled out. If either is
 * 0, the other decides.
 */
uint64_t tide_common_caps(uint64_t whole, uint64_t part);

/* How many transmit or receive contexts an endpoint of that type can have. */
size_t tide_offer_contexts(enum fi_ep_type type);

/* These fill in all of a context's attributes but its capabilities and mode. */
void tide_offer_tx(struct fi_tx_attr *attr, const struct fi_tx_attr *hint);
void tide_offer_rx(struct fi_rx_attr *attr, const struct fi_rx_attr *hint);

/* Makes the fi_info for hints that fit, still without addresses. NULL for lack of memory. */
struct fi_info *tide_offer(const struct tide_hints *hints, enum fi_ep_type type,
			   const char *domain_name);

/* Copies data into memory from malloc, for fi_freeinfo to free. */
void *tide_offer_copy(const void *data, size_t size);

#endif
