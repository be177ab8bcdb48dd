/* The three ways to put addresses into an address vector. */
#include <ctype.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/av.h"
#include "proto/core/peer.h"

/* One call's results. Each address succeeds or fails by itself. */
struct insertion {
	struct tide_fid_av *av;
	fi_addr_t *indices;
	int *errors;
	bool with_user_ids;
	bool firewalled;
	size_t position;
	int inserted;
};

static int begin(struct insertion *insertion, struct fid_av *fid, size_t count, fi_addr_t *indices,
		 uint64_t flags, void *context)
{
	*insertion = (struct insertion){
		.av = tide_fid_av_of(fid),
		.indices = indices,
		.errors = flags & FI_SYNC_ERR ? context : NULL,
		.with_user_ids = flags & TIDE_FI_AV_USER_ID,
		.firewalled = flags & TIDE_FI_FIREWALL_ADDR,
	};
	if (flags & ~(FI_MORE | FI_SYNC_ERR | TIDE_FI_AV_USER_ID | TIDE_FI_AUTH_KEY |
		      TIDE_FI_FIREWALL_ADDR))
		return -FI_EBADFLAGS;
	if (count > INT_MAX || (flags & FI_SYNC_ERR && !context) ||
	    (insertion->with_user_ids && (!indices || insertion->av->has_user_ids)))
		return -FI_EINVAL;
	/* Under FI_AV_AUTH_KEY each address needs a key, whose handle comes in `indices`. */
	if (insertion->av->keys
		    ? !(flags & TIDE_FI_AUTH_KEY) || !indices || insertion->with_user_ids
		    : flags & TIDE_FI_AUTH_KEY)
		return -FI_EINVAL;
	return 0;
}

static bool can_be_dialled(const struct tide_fid_av *av, const struct tide_addr *addr)
{
	return addr->port && !tide_addr_is_wildcard(addr) &&
	       (av->domain->family == AF_UNSPEC || av->domain->family == addr->family);
}

static int enter(struct insertion *insertion, const struct tide_addr *addr, fi_addr_t *index)
{
	struct tide_fid_av *av = insertion->av;
	struct tide_addr keyed = *addr;
	struct tide_av_entry *entry;

	if (!can_be_dialled(av, addr))
		return -FI_EADDRNOTAVAIL;
	if (av->keys) {
		keyed.auth_key = tide_keyring_number(&av->table.keyring,
						     insertion->indices[insertion->position]);
		if (!keyed.auth_key)
			return -FI_EINVAL;
	}
	entry = tide_av_insert(&av->table, &keyed);
	if (!entry)
		return -FI_ENOMEM;
	entry->firewalled |= insertion->firewalled;
	if (entry->references == 1) {
		tide_list_each(struct tide_av, view, &av->table.views, of_table)
			tide_peer_bind_entry(view, entry);
		if (av->has_user_ids)
			entry->user_id = FI_ADDR_NOTAVAIL;
	}
	if (insertion->with_user_ids)
		entry->user_id = insertion->indices[insertion->position];
	*index = tide_av_table_index(&av->table, entry);
	return 0;
}

/*
 * Inserts one address, with the AV locked. A nonzero `ret` is the error from parsing or resolving
 * it.
 */
static void insert_next(struct insertion *insertion, const struct tide_addr *addr, int ret)
{
	fi_addr_t index = FI_ADDR_NOTAVAIL;

	if (!ret)
		ret = enter(insertion, addr, &index);
	if (insertion->indices)
		insertion->indices[insertion->position] = index;
	if (insertion->errors)
		insertion->errors[insertion->position] = -ret;
	insertion->position++;
	insertion->inserted += !ret;
}

int tide_fid_av_insert(struct fid_av *fid, const void *addresses, size_t count, fi_addr_t *indices,
		       uint64_t flags, void *context)
{
	struct tide_domain *domain = tide_fid_av_of(fid)->domain;
	size_t stride = tide_sockaddr_size(domain->family);
	const uint8_t *next = addresses;
	struct insertion insertion;
	int ret = count && !addresses ? -FI_EINVAL
				      : begin(&insertion, fid, count, indices, flags, context);

	if (ret)
		return ret;
	tide_fid_av_lock(insertion.av);
	for (size_t i = 0; i < count; i++) {
		struct tide_addr addr;

		/* Where either family may come, each address says how long it is. */
		ret = tide_addr_from_sockaddr(&addr, next,
					      stride ? stride : sizeof(union tide_sockaddr));
		insert_next(&insertion, &addr, ret);
		next += stride ? stride : tide_sockaddr_size(ret ? AF_INET : addr.family);
	}
	tide_fid_av_unlock(insertion.av);
	return insertion.inserted;
}

static void count_up(struct tide_addr *addr, size_t steps)
{
	for (size_t i = addr->family == AF_INET ? 4 : sizeof(addr->ip); i-- && steps; steps >>= 8) {
		steps += addr->ip[i];
		addr->ip[i] = (uint8_t) steps;
	}
}

static size_t stem_length(const char *node)
{
	size_t length = strlen(node);

	while (length && isdigit((unsigned char) node[length - 1]))
		length--;
	return length;
}

/* A numeric address counts up as a number, and a name by its suffix: node09, node10. */
static int resolve_nth(struct tide_addr *addr, const char *node, size_t n, const char *service,
		       int family)
{
	size_t stem = stem_length(node);
	char name[NI_MAXHOST];

	if (!n)
		return tide_addr_resolve(addr, node, service, family, false);
	if (!tide_addr_resolve(addr, node, service, family, true)) {
		count_up(addr, n);
		return 0;
	}
	if (!node[stem] ||
	    snprintf(name, sizeof(name), "%.*s%0*llu", (int) stem, node, (int) strlen(node + stem),
		     strtoull(node + stem, NULL, 10) + n) >= (int) sizeof(name))
		return -FI_EINVAL;
	return tide_addr_resolve(addr, name, service, family, false);
}

int tide_fid_av_insertsym(struct fid_av *fid, const char *node, size_t nodes, const char *service,
			  size_t services, fi_addr_t *indices, uint64_t flags, void *context)
{
	struct tide_domain *domain = tide_fid_av_of(fid)->domain;
	struct insertion insertion;
	int ret = !node || nodes > INT_MAX || services > UINT16_MAX
			  ? -FI_EINVAL
			  : begin(&insertion, fid, nodes * services, indices, flags, context);

	if (ret)
		return ret;
	for (size_t n = 0; n < nodes; n++) {
		struct tide_addr addr;

		/* Without the lock, since a name server may take its time. */
		ret = resolve_nth(&addr, node, n, service, domain->family);
		tide_fid_av_lock(insertion.av);
		for (size_t s = 0; s < services; s++) {
			insert_next(&insertion, &addr, ret);
			if (!ret && !++addr.port)
				ret = -FI_EINVAL;
		}
		tide_fid_av_unlock(insertion.av);
	}
	return insertion.inserted;
}

int tide_fid_av_insertsvc(struct fid_av *fid, const char *node, const char *service,
			  fi_addr_t *index, uint64_t flags, void *context)
{
	return tide_fid_av_insertsym(fid, node, 1, service, 1, index, flags, context);
}
