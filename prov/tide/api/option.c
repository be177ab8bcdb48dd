#include "api/option.h"

#include <rdma/fi_ext_tide.h>

#include "api/ep.h"
#include "api/pep.h"
#include "proto/core/limits.h"

#define LIMIT(name) ((name) -TIDE_FI_OPT_MAX_MSG_SIZE)

static const size_t largest[TIDE_LIMITS] = {
	[LIMIT(TIDE_FI_OPT_MAX_MSG_SIZE)] = TIDE_MESSAGE_MAX,
	[LIMIT(TIDE_FI_OPT_MAX_TAGGED_SIZE)] = TIDE_MESSAGE_MAX,
	[LIMIT(TIDE_FI_OPT_MAX_RMA_SIZE)] = TIDE_MESSAGE_MAX,
	[LIMIT(TIDE_FI_OPT_MAX_ATOMIC_SIZE)] = TIDE_ATOMIC_MAX,
	[LIMIT(TIDE_FI_OPT_INJECT_MSG_SIZE)] = TIDE_INJECT_MAX,
	[LIMIT(TIDE_FI_OPT_INJECT_TAGGED_SIZE)] = TIDE_INJECT_MAX,
	[LIMIT(TIDE_FI_OPT_INJECT_RMA_SIZE)] = TIDE_INJECT_MAX,
	[LIMIT(TIDE_FI_OPT_INJECT_ATOMIC_SIZE)] = TIDE_INJECT_MAX,
};

void tide_limits_init(size_t limits[static TIDE_LIMITS])
{
	memcpy(limits, largest, sizeof(largest));
}

static bool is_limit(int name)
{
	return name >= TIDE_FI_OPT_MAX_MSG_SIZE && name <= TIDE_FI_OPT_INJECT_ATOMIC_SIZE;
}

/*
 * The context that holds an object's options: an alias's original, or NULL for a passive endpoint.
 */
static struct tide_context *holder_of(fid_t fid)
{
	return fid->fclass == FI_CLASS_PEP ? NULL : tide_context_of(fid)->original;
}

static bool can_watch(const struct tide_context *context)
{
	return context && context->endpoint && !tide_fid_ep_is_connected(context->endpoint);
}

static bool has_min_multi_recv(const struct tide_context *context)
{
	return context && (context->options || context->fid.fid.fclass == FI_CLASS_SEP);
}

static int give(const void *result, size_t result_size, void *value, size_t *size)
{
	bool fits;

	if (!size || (*size && !value))
		return -FI_EINVAL;
	fits = *size >= result_size;
	*size = result_size;
	if (!fits)
		return -FI_ETOOSMALL;
	memcpy(value, result, result_size);
	return 0;
}

static int give_size(size_t result, void *value, size_t *size)
{
	return give(&result, sizeof(result), value, size);
}

/* libfabric's header calls this option a bool, but its tcp provider and Mercury use an int. */
static int give_firewalled(const struct tide_fid_ep *endpoint, void *value, size_t *size)
{
	bool firewalled = endpoint->cm_ep.identity.firewalled;

	return size && *size == sizeof(bool) ? give(&firewalled, sizeof(bool), value, size)
					     : give(&(int){firewalled}, sizeof(int), value, size);
}

int tide_option_get(fid_t fid, int level, int name, void *value, size_t *size)
{
	const struct tide_context *context = holder_of(fid);

	if (level != FI_OPT_ENDPOINT)
		return -FI_ENOPROTOOPT;
	if (name == FI_TIDE_OPT_WATCH_PEERS && can_watch(context))
		return give(&context->endpoint->core.watches, sizeof(bool), value, size);
	if (name == FI_OPT_CM_DATA_SIZE)
		return give_size(TIDE_CM_DATA_MAX, value, size);
	if (name == TIDE_FI_OPT_FIREWALL_ADDR && context && context->endpoint)
		return give_firewalled(context->endpoint, value, size);
	if (is_limit(name))
		return give_size((context ? context->limits : largest)[LIMIT(name)], value, size);
	if (name != FI_OPT_MIN_MULTI_RECV || !has_min_multi_recv(context))
		return -FI_ENOPROTOOPT;
	return give_size(
		(context->options ? context->options : context->endpoint->srxs)->min_multi_recv,
		value, size);
}

int tide_permit_shm(struct tide_identity *identity, unsigned usable, bool permitted)
{
	unsigned transports =
		permitted ? usable : usable & ~tide_transports_with(TIDE_SHARES_MEMORY);

	if (!transports)
		return -FI_EOPNOTSUPP;
	identity->transports = transports;
	return 0;
}

static int set_shm_permitted(fid_t fid, const void *value, size_t size)
{
	struct tide_fid_ep *endpoint;
	int ret;

	if (!value || size != sizeof(bool))
		return -FI_EINVAL;
	if (fid->fclass == FI_CLASS_PEP)
		return tide_pep_permit_shm(fid, *(const bool *) value);
	endpoint = tide_context_of(fid)->endpoint;
	if (!endpoint)
		return -FI_ENOPROTOOPT;
	tide_context_lock(&endpoint->context);
	ret = endpoint->enabled
		      ? -FI_EOPBADSTATE
		      : tide_permit_shm(&endpoint->cm_ep.identity, endpoint->usable_transports,
					*(const bool *) value);
	tide_context_unlock(&endpoint->context);
	return ret;
}

static int set_watch(struct tide_fid_ep *endpoint, const void *value, size_t size)
{
	int ret;

	if (!value || size != sizeof(bool))
		return -FI_EINVAL;
	tide_context_lock(&endpoint->context);
	ret = endpoint->enabled ? -FI_EOPBADSTATE : 0;
	if (!ret)
		endpoint->core.watches = *(const bool *) value;
	tide_context_unlock(&endpoint->context);
	return ret;
}

/* A scalable endpoint passes the value on to all its receive contexts. */
static void set_min_multi_recv(struct tide_context *context, size_t minimum)
{
	struct tide_fid_ep *endpoint = context->endpoint;

	tide_context_lock(context);
	if (context->options) {
		context->options->min_multi_recv = minimum;
	} else {
		for (size_t i = 0; i < endpoint->core.rx_ctx_count; i++)
			endpoint->srxs[i].min_multi_recv = minimum;
	}
	if (endpoint)
		endpoint->min_multi_recv_set = true;
	tide_context_unlock(context);
}

int tide_option_set(fid_t fid, int level, int name, const void *value, size_t size)
{
	struct tide_context *context = holder_of(fid);
	bool multi = name == FI_OPT_MIN_MULTI_RECV && has_min_multi_recv(context);
	size_t asked;

	if (level == FI_OPT_ENDPOINT && name == TIDE_FI_OPT_SHARED_MEMORY_PERMITTED)
		return set_shm_permitted(fid, value, size);
	if (level == FI_OPT_ENDPOINT && name == FI_TIDE_OPT_WATCH_PEERS && can_watch(context))
		return set_watch(context->endpoint, value, size);
	if (level != FI_OPT_ENDPOINT || !context || (!multi && !is_limit(name)))
		return -FI_ENOPROTOOPT;
	if (!value || size != sizeof(asked))
		return -FI_EINVAL;
	memcpy(&asked, value, sizeof(asked));
	if (multi) {
		set_min_multi_recv(context, asked);
		return 0;
	}
	if (asked > largest[LIMIT(name)])
		return -FI_EINVAL;
	/* The application promises to stay under the limit, and transfers do not check it. */
	context->limits[LIMIT(name)] = asked;
	return 0;
}
