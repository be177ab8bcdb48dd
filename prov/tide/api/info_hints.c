/* Reads an application's hints, and decides whether tide can meet them. */
#include <inttypes.h>
#include <string.h>

#include "api/info.h"
#include "api/info_offer.h"
#include "util/log.h"
#include "util/settings.h"

/* Copies the members before `end`, which is all that an older application's structure has. */
#define COPY_UNTIL(to, from, end) memcpy(&(to), (from), offsetof(__typeof__(to), end))

/* Copies the members up to `last`, for a structure that only some headers make longer. */
#define COPY_THROUGH(to, from, last)                                                               \
	memcpy(&(to), (from), offsetof(__typeof__(to), last) + sizeof((to).last))

static bool since(const struct tide_hints *hints, unsigned major, unsigned minor)
{
	return hints->version >= FI_VERSION(major, minor);
}

static void read_domain(struct tide_hints *hints, const struct fi_domain_attr *attr)
{
	const char *tail = (const char *) attr + TIDE_DOMAIN_ATTR_TAIL;

	COPY_UNTIL(hints->domain, attr, tclass);
	if (since(hints, 1, 9))
		hints->domain.tclass = attr->tclass;
	if (since(hints, 2, 0))
		COPY_UNTIL(hints->domain_tail, tail, max_cntr_value);
	else if (since(hints, 1, 20))
		COPY_UNTIL(hints->domain_tail, tail, max_group_id);
}

void tide_hints_read(struct tide_hints *hints, uint32_t version, const struct fi_info *info)
{
	memset(hints, 0, sizeof(*hints));
	/* The library allocates these structures, so none is newer than it is. */
	hints->version = (uint32_t) tide_min(version, fi_version());
	if (!info)
		return;

	COPY_UNTIL(hints->info, info, tx_attr);
	if (info->tx_attr && since(hints, 1, 9))
		hints->tx = *info->tx_attr;
	else if (info->tx_attr)
		COPY_UNTIL(hints->tx, info->tx_attr, tclass);
	if (info->rx_attr)
		hints->rx = *info->rx_attr;
	if (info->ep_attr)
		COPY_THROUGH(hints->ep, info->ep_attr, auth_key);
	if (info->domain_attr)
		read_domain(hints, info->domain_attr);
	if (info->fabric_attr)
		COPY_UNTIL(hints->fabric, info->fabric_attr, api_version);
}

static const char *type_name(enum fi_ep_type type)
{
	return type == FI_EP_MSG ? "FI_EP_MSG" : "FI_EP_RDM";
}

static bool bits_fit(const struct tide_hints *hints, enum fi_ep_type type)
{
	const uint64_t caps = tide_offer_caps(type, hints->version);
	const struct {
		const char *name;
		uint64_t asked;
		uint64_t offered;
		enum fi_type spelling;
	} sets[] = {
		{"caps", hints->info.caps, caps, FI_TYPE_CAPS},
		{"tx_attr->caps", hints->tx.caps, caps, FI_TYPE_CAPS},
		{"rx_attr->caps", hints->rx.caps, caps, FI_TYPE_CAPS},
		{"domain_attr->caps", hints->domain.caps, caps, FI_TYPE_CAPS},
		{"tx_attr->op_flags", hints->tx.op_flags, TIDE_TX_OP_FLAGS, FI_TYPE_OP_FLAGS},
		{"rx_attr->op_flags", hints->rx.op_flags, TIDE_RX_OP_FLAGS, FI_TYPE_OP_FLAGS},
		{"tx_attr->msg_order", hints->tx.msg_order, TIDE_ORDER, FI_TYPE_MSG_ORDER},
		{"rx_attr->msg_order", hints->rx.msg_order, TIDE_ORDER, FI_TYPE_MSG_ORDER},
		{"tx_attr->comp_order", hints->tx.comp_order, 0, FI_TYPE_MSG_ORDER},
		{"rx_attr->comp_order", hints->rx.comp_order, 0, FI_TYPE_MSG_ORDER},
	};

	for (size_t i = 0; i < tide_count(sets); i++) {
		uint64_t missing = sets[i].asked & ~sets[i].offered;
		char names[512];

		if (!missing)
			continue;
		tide_info(CORE, "%s: %s asks for %#" PRIx64 " (%s), which is not offered\n",
			  type_name(type), sets[i].name, missing,
			  fi_tostr_r(names, sizeof(names), &missing, sets[i].spelling));
		return false;
	}
	return true;
}

static size_t own_contexts(size_t count)
{
	return count == FI_SHARED_CONTEXT ? 0 : count;
}

/* An order size of -1 asks for as much as there is. */
static size_t bounded(size_t size)
{
	return size == SIZE_MAX ? 0 : size;
}

#define ORDER_HINT(member) ("ep_attr->" #member), bounded(hints->ep.member)
#define HINT(attr, member) (#attr "_attr->" #member), hints->attr.member

static bool numbers_fit(const struct tide_hints *hints, enum fi_ep_type type)
{
	const size_t contexts = tide_offer_contexts(type);
	const struct {
		const char *name;
		uint64_t asked;
		uint64_t max;
	} limits[] = {
		{HINT(tx, inject_size), TIDE_INJECT_MAX},
		{HINT(tx, size), TIDE_QUEUE_MAX},
		{HINT(tx, iov_limit), TIDE_IOV_MAX},
		{HINT(tx, rma_iov_limit), TIDE_IOV_MAX},
		{HINT(rx, size), TIDE_QUEUE_MAX},
		{HINT(rx, iov_limit), TIDE_IOV_MAX},
		{HINT(ep, protocol_version), TIDE_PROTOCOL_VERSION},
		{HINT(ep, max_msg_size), TIDE_MESSAGE_MAX},
		{ORDER_HINT(max_order_raw_size), TIDE_MESSAGE_MAX},
		{ORDER_HINT(max_order_war_size), TIDE_MESSAGE_MAX},
		{ORDER_HINT(max_order_waw_size), TIDE_MESSAGE_MAX},
		{"ep_attr->tx_ctx_cnt", own_contexts(hints->ep.tx_ctx_cnt), contexts},
		{"ep_attr->rx_ctx_cnt", own_contexts(hints->ep.rx_ctx_cnt), contexts},
		{HINT(domain, threading), FI_THREAD_ENDPOINT},
		{HINT(domain, control_progress), TIDE_FI_PROGRESS_CONTROL_UNIFIED},
		{HINT(domain, data_progress), TIDE_FI_PROGRESS_CONTROL_UNIFIED},
		{HINT(domain, resource_mgmt), FI_RM_ENABLED},
		{HINT(domain, av_type), FI_AV_TABLE},
		{HINT(domain, mr_key_size), sizeof(uint64_t)},
		{HINT(domain, cq_data_size), sizeof(uint64_t)},
		{HINT(domain, cq_cnt), TIDE_OBJECTS_MAX},
		{HINT(domain, ep_cnt), TIDE_OBJECTS_MAX},
		{HINT(domain, tx_ctx_cnt), TIDE_OBJECTS_MAX},
		{HINT(domain, rx_ctx_cnt), TIDE_OBJECTS_MAX},
		{HINT(domain, max_ep_tx_ctx), contexts},
		{HINT(domain, max_ep_rx_ctx), contexts},
		{HINT(domain, max_ep_stx_ctx), TIDE_OBJECTS_MAX},
		{HINT(domain, max_ep_srx_ctx), TIDE_OBJECTS_MAX},
		{HINT(domain, cntr_cnt), TIDE_OBJECTS_MAX},
		{HINT(domain, mr_iov_limit), 1},
		{HINT(domain, max_err_data), TIDE_CM_DATA_MAX},
		{HINT(domain, mr_cnt), TIDE_MR_MAX},
		{"domain_attr->max_ep_auth_key", hints->domain_tail.max_ep_auth_key,
		 tide_offer_auth_keys(type, hints->version)},
		{"domain_attr->max_group_id", hints->domain_tail.max_group_id, 0},
	};

	for (size_t i = 0; i < tide_count(limits); i++) {
		if (limits[i].asked <= limits[i].max)
			continue;
		tide_info(CORE, "%s: %s asks for %" PRIu64 ", and the most is %" PRIu64 "\n",
			  type_name(type), limits[i].name, limits[i].asked, limits[i].max);
		return false;
	}
	return true;
}

static bool key_fits(const char *owner, size_t size)
{
	const char *fault = size ? tide_auth_key_fault(size) : NULL;

	if (fault)
		tide_warn(CORE, "%s->auth_key is refused: %s\n", owner, fault);
	return !fault;
}

static bool keys_fit(const struct tide_hints *hints, enum fi_ep_type type)
{
	if (!tide_hints_keys_in_av(hints))
		return key_fits("ep_attr", hints->ep.auth_key_size) &&
		       key_fits("domain_attr", hints->domain.auth_key_size);
	if (tide_offer_auth_keys(type, hints->version) > 1 && !hints->domain.auth_key &&
	    !hints->ep.auth_key && !hints->ep.auth_key_size)
		return true;
	tide_info(CORE,
		  "%s: domain_attr->auth_key_size is FI_AV_AUTH_KEY, which needs FI_EP_RDM, "
		  "API 1.20, a build with libsodium, and no other auth_key\n",
		  type_name(type));
	return false;
}

static bool identity_fits(const struct tide_hints *hints)
{
	uint32_t format = hints->info.addr_format;

	/* Intel MPI lists the providers with version 0.0, and then asks again with a real one. */
	if (hints->version && hints->version < TIDE_FI_VERSION_MIN)
		tide_info(CORE, "API version %u.%u is too old\n", FI_MAJOR(hints->version),
			  FI_MINOR(hints->version));
	else if (format > FI_SOCKADDR_IN6 && format != TIDE_FI_SOCKADDR_IP)
		tide_info(CORE, "addr_format %u is not an IPv4 or IPv6 sockaddr\n", format);
	else if (hints->ep.protocol && hints->ep.protocol != FI_TIDE_PROTOCOL)
		tide_info(CORE, "ep_attr->protocol %#x is not tide's\n", hints->ep.protocol);
	else if (hints->fabric.name && !tide_is_fabric_name(hints->fabric.name))
		tide_info(CORE, "fabric_attr->name is %s, not " TIDE_FABRIC_NAME "\n",
			  hints->fabric.name);
	else
		return true;
	return false;
}

bool tide_hints_fit(const struct tide_hints *hints, enum fi_ep_type type)
{
	if (type != FI_EP_RDM && type != FI_EP_MSG) {
		tide_info(CORE, "ep_attr->type %d is neither FI_EP_RDM nor FI_EP_MSG\n", type);
		return false;
	}
	return identity_fits(hints) && bits_fit(hints, type) && numbers_fit(hints, type) &&
	       keys_fit(hints, type);
}

int tide_info_read(struct tide_hints *asked, uint32_t version, const struct fi_info *info)
{
	if (!info)
		return -FI_EINVAL;
	tide_hints_read(asked, version, info);
	if (!tide_hints_fit(asked, asked->ep.type ? asked->ep.type : FI_EP_RDM))
		return -FI_EINVAL;

	/* Hints may give a size alone, to ask whether keys work. An object needs the key itself. */
	if ((asked->ep.auth_key_size && !asked->ep.auth_key) ||
	    (asked->domain.auth_key_size && !asked->domain.auth_key &&
	     !tide_hints_keys_in_av(asked))) {
		tide_warn(CORE, "auth_key_size is set, but auth_key is NULL\n");
		return -FI_EINVAL;
	}
	return 0;
}
