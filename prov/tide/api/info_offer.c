/* Fills in the attributes that fi_getinfo returns. */
#include "api/info_offer.h"

#include <stdlib.h>
#include <string.h>

#include "proto/tx/order.h"

#define MESSAGE_MODIFIERS (FI_SEND | FI_RECV)
#define MEMORY_MODIFIERS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

/* These capabilities need an address vector, which a connected endpoint does not have. */
#define CAPS_RDM_ONLY                                                                              \
	(FI_DIRECTED_RECV | TIDE_FI_TAGGED_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR |             \
	 FI_NAMED_RX_CTX | TIDE_FI_AV_USER_ID)

/*
 * These capabilities are granted only when asked for by name. The first two change what completions
 * look like. As for those of 2.0, MPICH lists the providers under the newest API, and then asks for
 * what it found under an older one, which lacks them.
 */
#define CAPS_ON_REQUEST (FI_SOURCE_ERR | TIDE_FI_AV_USER_ID | TIDE_CAPS_SINCE_2_0)

/* These capabilities are always granted, since they cost nothing until they are used. */
#define CAPS_ALWAYS (FI_MULTI_RECV | FI_FENCE | FI_LOCAL_COMM | FI_REMOTE_COMM)

/* 64 fields of one bit: any ignore mask is allowed. */
#define TAG_FORMAT_GENERIC 0xaaaaaaaaaaaaaaaaULL

uint64_t tide_offer_caps(enum fi_ep_type type, uint32_t version)
{
	uint64_t caps = TIDE_CAPS_TX | TIDE_CAPS_DOMAIN;

	caps |= TIDE_CAPS_RX;
	if (tide_min(version, fi_version()) < FI_VERSION(2, 0))
		caps &= ~TIDE_CAPS_SINCE_2_0;
	return type == FI_EP_RDM ? caps : caps & ~CAPS_RDM_ONLY;
}

size_t tide_offer_contexts(enum fi_ep_type type)
{
	return type == FI_EP_RDM ? TIDE_CONTEXTS_MAX : 1;
}

size_t tide_offer_auth_keys(enum fi_ep_type type, uint32_t version)
{
	bool can_prove_keys = !tide_auth_key_fault(1);

	return type == FI_EP_RDM && version >= FI_VERSION(1, 20) && can_prove_keys
		       ? TIDE_KEYRING_MAX
		       : 1;
}

void *tide_offer_copy(const void *data, size_t size)
{
	void *copy = malloc(size);

	return copy ? memcpy(copy, data, size) : NULL;
}

static uint64_t hinted_or(uint64_t hint, uint64_t fallback)
{
	return hint ? hint : fallback;
}

/* A capability without any of its modifiers has them all. */
static uint64_t complete_caps(uint64_t caps)
{
	if (caps & TIDE_CAPS_MESSAGES && !(caps & MESSAGE_MODIFIERS))
		caps |= MESSAGE_MODIFIERS;
	if (caps & TIDE_CAPS_MEMORY && !(caps & MEMORY_MODIFIERS))
		caps |= MEMORY_MODIFIERS;
	if (caps & FI_SOURCE_ERR)
		caps |= FI_SOURCE;
	return caps | CAPS_ALWAYS;
}

uint64_t tide_common_caps(uint64_t whole, uint64_t part)
{
	return complete_caps(hinted_or(whole, part)) & complete_caps(hinted_or(part, whole));
}

static void offer_caps(struct fi_info *info, const struct tide_hints *hints, enum fi_ep_type type)
{
	uint64_t caps = complete_caps(hinted_or(
		hints->info.caps, tide_offer_caps(type, hints->version) & ~CAPS_ON_REQUEST));
	uint64_t tx = hints->tx.caps ? complete_caps(hints->tx.caps) : caps;
	uint64_t rx = hints->rx.caps ? complete_caps(hints->rx.caps) : caps;

	info->tx_attr->caps = tx & TIDE_CAPS_TX;
	info->rx_attr->caps = rx & TIDE_CAPS_RX;
	info->domain_attr->caps = (caps | hints->domain.caps) & TIDE_CAPS_DOMAIN;
	/* Regions can then be limited to one key or one peer. */
	if (tide_hints_keys_in_av(hints))
		info->domain_attr->caps |= (caps | hints->domain.caps) & FI_DIRECTED_RECV;
	info->caps = caps | info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps;
}

/* An order that makes requests wait is granted only to those who ask for it. */
static uint64_t order_for(uint64_t hint)
{
	return TIDE_ORDER & (hint | ~(TIDE_ORDER_AFTER_READ | TIDE_ORDER_AFTER_SEND));
}

void tide_offer_tx(struct fi_tx_attr *attr, const struct fi_tx_attr *hint)
{
	attr->op_flags = hint->op_flags;
	attr->msg_order = order_for(hint->msg_order);
	attr->inject_size = TIDE_INJECT_MAX;
	attr->size = hinted_or(hint->size, TIDE_QUEUE_DEFAULT);
	attr->iov_limit = TIDE_IOV_MAX;
	attr->rma_iov_limit = TIDE_IOV_MAX;
	attr->tclass = hint->tclass;
}

void tide_offer_rx(struct fi_rx_attr *attr, const struct fi_rx_attr *hint)
{
	attr->op_flags = hint->op_flags;
	attr->msg_order = order_for(hint->msg_order);
	attr->size = hinted_or(hint->size, TIDE_QUEUE_DEFAULT);
	attr->iov_limit = TIDE_IOV_MAX;
}

/* An order that holds for the largest message holds for any size, which -1 stands for. */
static size_t any_size(size_t hint)
{
	return hint == SIZE_MAX ? SIZE_MAX : TIDE_MESSAGE_MAX;
}

static void offer_ep(struct fi_ep_attr *attr, const struct fi_ep_attr *hint, enum fi_ep_type type)
{
	attr->type = type;
	attr->protocol = FI_TIDE_PROTOCOL;
	attr->protocol_version = TIDE_PROTOCOL_VERSION;
	attr->max_msg_size = TIDE_MESSAGE_MAX;
	attr->max_order_raw_size = any_size(hint->max_order_raw_size);
	attr->max_order_war_size = hint->max_order_war_size > TIDE_SHORT_READ_MAX
					   ? any_size(hint->max_order_war_size)
					   : TIDE_SHORT_READ_MAX;
	attr->max_order_waw_size = any_size(hint->max_order_waw_size);
	attr->mem_tag_format = hinted_or(hint->mem_tag_format, TAG_FORMAT_GENERIC);
	attr->tx_ctx_cnt = hinted_or(hint->tx_ctx_cnt, 1);
	attr->rx_ctx_cnt = hinted_or(hint->rx_ctx_cnt, 1);
	attr->auth_key_size = hint->auth_key_size;
}

/*
 * A program may demand one of the two modes that have names, as Open MPI 4 does. Otherwise tide
 * needs no mode, but keeps FI_MR_PROV_KEY where it may, since its random keys cannot be guessed,
 * and FI_MR_ALLOCATED, which lets a region stay registered with a device.
 */
static int mr_mode_for(const struct tide_hints *hints)
{
	int named = hints->domain.mr_mode & (TIDE_FI_MR_BASIC | TIDE_FI_MR_SCALABLE);

	/* An open domain has its mode already. */
	if (hints->domain.domain)
		return hints->domain.mr_mode;
	if (named == TIDE_FI_MR_BASIC || named == TIDE_FI_MR_SCALABLE)
		return named;
	/* fabtests' fi_multi_mr asks for FI_RMA_EVENT and FI_MR_PROV_KEY, yet uses its own keys. */
	if (hints->info.caps & FI_RMA_EVENT)
		return 0;
	return hints->domain.mr_mode & (FI_MR_PROV_KEY | FI_MR_ALLOCATED);
}

/* The running library decides how long this structure is, so it is never assigned whole. */
static void offer_domain(struct fi_domain_attr *attr, const struct tide_hints *hints,
			 enum fi_ep_type type)
{
	const struct fi_domain_attr *hint = &hints->domain;
	const struct tide_domain_attr_tail tail = {
		.max_ep_auth_key = tide_offer_auth_keys(type, hints->version),
		.max_cntr_value = UINT64_MAX,
		.max_err_cntr_value = UINT64_MAX,
	};

	attr->domain = hint->domain;
	attr->threading = hint->threading ? hint->threading : FI_THREAD_SAFE;
	attr->control_progress = hint->control_progress ? hint->control_progress : FI_PROGRESS_AUTO;
	attr->data_progress =
		hint->data_progress == FI_PROGRESS_AUTO ? FI_PROGRESS_AUTO : FI_PROGRESS_MANUAL;
	attr->resource_mgmt = FI_RM_ENABLED;
	attr->av_type = hint->av_type;
	attr->mr_mode = mr_mode_for(hints);
	attr->mr_key_size = sizeof(uint64_t);
	attr->cq_data_size = sizeof(uint64_t);
	attr->cq_cnt = attr->ep_cnt = attr->cntr_cnt = TIDE_OBJECTS_MAX;
	attr->tx_ctx_cnt = attr->rx_ctx_cnt = TIDE_OBJECTS_MAX;
	attr->max_ep_tx_ctx = attr->max_ep_rx_ctx = tide_offer_contexts(type);
	attr->max_ep_stx_ctx = attr->max_ep_srx_ctx = TIDE_OBJECTS_MAX;
	attr->mr_iov_limit = 1;
	attr->auth_key_size = hint->auth_key_size;
	attr->max_err_data = TIDE_CM_DATA_MAX;
	attr->mr_cnt = TIDE_MR_MAX;
	attr->tclass = hint->tclass;

	if (fi_version() >= FI_VERSION(1, 20))
		memcpy((char *) attr + TIDE_DOMAIN_ATTR_TAIL, &tail,
		       fi_version() >= FI_VERSION(2, 5) ? sizeof(tail)
							: sizeof(tail.max_ep_auth_key));
}

static bool copy_key(uint8_t **copy, const uint8_t *key, size_t size)
{
	if (!key || !size)
		return true;
	*copy = tide_offer_copy(key, size);
	return *copy;
}

struct fi_info *tide_offer(const struct tide_hints *hints, enum fi_ep_type type,
			   const char *domain_name)
{
	struct fi_info *info = fi_allocinfo();

	if (!info)
		return NULL;
	info->handle = hints->info.handle;
	offer_caps(info, hints, type);
	tide_offer_tx(info->tx_attr, &hints->tx);
	tide_offer_rx(info->rx_attr, &hints->rx);
	offer_ep(info->ep_attr, &hints->ep, type);
	offer_domain(info->domain_attr, hints, type);

	info->fabric_attr->fabric = hints->fabric.fabric;
	info->fabric_attr->name = strdup(TIDE_FABRIC_NAME);
	info->domain_attr->name = strdup(domain_name);
	if (info->fabric_attr->name && info->domain_attr->name &&
	    copy_key(&info->ep_attr->auth_key, hints->ep.auth_key, hints->ep.auth_key_size) &&
	    copy_key(&info->domain_attr->auth_key, hints->domain.auth_key,
		     hints->domain.auth_key_size))
		return info;
	fi_freeinfo(info);
	return NULL;
}
