#include "api/av_key.h"

#include "proto/core/recv.h"

/* An AV's authorization keys. Each array has a slot for each key, starting with number 1. */
struct tide_av_keys {
	struct tide_key keys[TIDE_KEYRING_MAX];
	fi_addr_t user_ids[TIDE_KEYRING_MAX];
	size_t inserts[TIDE_KEYRING_MAX];
	size_t holders[TIDE_KEYRING_MAX];
};

int tide_av_keys_open(struct tide_fid_av *av)
{
	if (!av->domain->keys_in_av)
		return 0;
	av->keys = calloc(1, sizeof(*av->keys));
	if (!av->keys)
		return -FI_ENOMEM;
	av->table.keyring.keys = av->keys->keys;
	av->table.key_ids = av->keys->user_ids;
	return 0;
}

void tide_av_keys_close(struct tide_fid_av *av)
{
	if (av->keys)
		explicit_bzero(av->keys->keys, sizeof(av->keys->keys));
	free(av->keys);
}

/* The slot that the key has, or else the lowest free one, or else TIDE_KEYRING_MAX. */
static size_t slot_for(const struct tide_av_keys *keys, const struct tide_key *key)
{
	size_t lowest_free = TIDE_KEYRING_MAX;

	for (size_t slot = TIDE_KEYRING_MAX; slot--;) {
		if (!keys->inserts[slot])
			lowest_free = slot;
		else if (keys->keys[slot].size == key->size &&
			 !memcmp(keys->keys[slot].bytes, key->bytes, key->size))
			return slot;
	}
	return lowest_free;
}

static int add_key(struct tide_fid_av *av, const struct tide_key *key, fi_addr_t *handle)
{
	size_t slot = slot_for(av->keys, key);

	if (slot == TIDE_KEYRING_MAX)
		return -FI_ENOSPC;
	*handle = TIDE_KEY_HANDLE_FIRST + slot;
	if (!av->keys->inserts[slot]++) {
		av->keys->keys[slot] = *key;
		av->keys->user_ids[slot] = av->has_user_ids ? FI_ADDR_NOTAVAIL : *handle;
		av->table.keyring.members |= 1ULL << slot;
	}
	return 0;
}

int tide_av_key_insert(struct fid_av *fid, const void *bytes, size_t size, fi_addr_t *handle,
		       uint64_t flags)
{
	struct tide_fid_av *av = tide_fid_av_of(fid);
	struct tide_key key = {0};
	int ret;

	if (flags)
		return -FI_EBADFLAGS;
	ret = av->keys && size && handle ? tide_key_set(&key, bytes, size) : -FI_EINVAL;
	if (ret)
		return ret;
	tide_fid_av_lock(av);
	ret = add_key(av, &key, handle);
	tide_fid_av_unlock(av);
	explicit_bzero(&key, sizeof(key));
	return ret;
}

/* The number of the key that `addr` stands for, as a key's handle or as an entry's index; or 0. */
static uint8_t number_of(const struct tide_av_table *table, fi_addr_t addr)
{
	const struct tide_av_entry *entry = tide_av_table_at(table, addr);

	return entry ? entry->addr.auth_key : tide_keyring_number(&table->keyring, addr);
}

int tide_av_key_lookup(struct fid_av *fid, fi_addr_t addr, void *bytes, size_t *size)
{
	struct tide_fid_av *av = tide_fid_av_of(fid);
	const struct tide_key *key;

	if (!size || (*size && !bytes))
		return -FI_EINVAL;
	tide_domain_lock(av->domain);
	key = tide_keyring_find(&av->table.keyring, number_of(&av->table, addr));
	if (key && *size)
		memcpy(bytes, key->bytes, tide_min(*size, key->size));
	if (key)
		*size = key->size;
	tide_domain_unlock(av->domain);
	return key ? 0 : -FI_EINVAL;
}

/* A key that an AV entry uses must stay, or the entry would pass to the handle's next key. */
static bool any_is_in_use(const struct tide_fid_av *av, uint64_t keys)
{
	for (size_t i = 0; i < TIDE_KEYRING_MAX; i++) {
		if (keys >> i & 1 && av->keys->holders[i])
			return true;
	}
	for (uint32_t index = 0; keys && index < av->table.size; index++) {
		const struct tide_av_entry *entry = &av->table.entries[index];

		if (entry->references && keys & tide_keyring_bit(entry->addr.auth_key))
			return true;
	}
	return false;
}

static void forget_keys(struct tide_fid_av *av, uint64_t keys)
{
	av->table.keyring.members &= ~keys;
	for (size_t i = 0; i < TIDE_KEYRING_MAX; i++) {
		if (keys >> i & 1)
			explicit_bzero(&av->keys->keys[i], sizeof(av->keys->keys[i]));
	}
	tide_list_each(struct tide_av, view, &av->table.views, of_table) {
		tide_list_each(struct tide_srx, srx, &view->worker->srxs, member) {
			if (srx->av == view)
				tide_srx_cancel_for_keys(srx, keys);
		}
	}
}

/* Each occurrence of a handle undoes one insert. A removal that fails removes nothing. */
static int remove_keys(struct tide_fid_av *av, const fi_addr_t *handles, size_t count)
{
	size_t inserts[TIDE_KEYRING_MAX];
	uint64_t leaving = 0;

	memcpy(inserts, av->keys->inserts, sizeof(inserts));
	for (size_t i = 0; i < count; i++) {
		uint8_t number = tide_keyring_number(&av->table.keyring, handles[i]);

		if (!number || !inserts[number - 1])
			return -FI_EINVAL;
		if (!--inserts[number - 1])
			leaving |= tide_keyring_bit(number);
	}
	if (any_is_in_use(av, leaving))
		return -FI_EBUSY;
	memcpy(av->keys->inserts, inserts, sizeof(inserts));
	forget_keys(av, leaving);
	return 0;
}

int tide_av_keys_remove(struct tide_fid_av *av, const fi_addr_t *handles, size_t count)
{
	int ret;

	if (!av->keys || (count && !handles))
		return -FI_EINVAL;
	tide_fid_av_lock(av);
	ret = remove_keys(av, handles, count);
	tide_fid_av_unlock(av);
	return ret;
}

int tide_av_key_set_user_id(struct tide_fid_av *av, fi_addr_t handle, fi_addr_t user_id)
{
	uint8_t number;

	tide_fid_av_lock(av);
	number = av->has_user_ids ? tide_keyring_number(&av->table.keyring, handle) : 0;
	if (number)
		av->keys->user_ids[number - 1] = user_id;
	tide_fid_av_unlock(av);
	return number ? 0 : -FI_EINVAL;
}

void tide_av_keys_hold(struct tide_fid_av *av, const struct tide_keyring *ring)
{
	for (uint64_t left = ring->members; left; left &= left - 1)
		av->keys->holders[__builtin_ctzll(left)]++;
}

void tide_av_keys_release(struct tide_fid_av *av, const struct tide_keyring *ring)
{
	for (uint64_t left = ring->members; left; left &= left - 1)
		av->keys->holders[__builtin_ctzll(left)]--;
}

/* Without FI_DIRECTED_RECV an entry's index is ignored, as a receive ignores it. */
static int choose_scope(const struct tide_fid_av *av, fi_addr_t source, uint64_t flags,
			struct tide_mr_scope *scope)
{
	bool directed = av->domain->caps & FI_DIRECTED_RECV;
	const struct tide_av_entry *entry = tide_av_table_at(&av->table, source);
	uint8_t number = 0;

	*scope = (struct tide_mr_scope){.keyring = av->table.keyring};
	if (source == FI_ADDR_UNSPEC || (!directed && !(flags & TIDE_FI_AUTH_KEY)))
		return 0;
	if (flags & TIDE_FI_AUTH_KEY) {
		number = directed ? tide_keyring_number(&scope->keyring, source) : 0;
	} else if (entry) {
		scope->only = entry->addr;
		number = entry->addr.auth_key;
	}
	if (!number)
		return -FI_EINVAL;
	scope->keyring.members = tide_keyring_bit(number);
	return 0;
}

int tide_mr_scope_open(struct tide_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		       struct tide_mr_scope *scope, struct tide_fid_av **av)
{
	struct tide_mr_auth_key key;
	int ret;

	if (attr->auth_key_size != sizeof(key) || !attr->auth_key)
		return -FI_EINVAL;
	memcpy(&key, attr->auth_key, sizeof(key));
	*av = key.av ? tide_fid_av_in(domain, &key.av->fid) : NULL;
	if (!*av)
		return -FI_EINVAL;
	tide_domain_lock(domain);
	ret = choose_scope(*av, key.src_addr, flags, scope);
	if (!ret) {
		tide_av_keys_hold(*av, &scope->keyring);
		(*av)->users++;
	}
	tide_domain_unlock(domain);
	return ret;
}

void tide_mr_scope_close(const struct tide_mr_scope *scope, struct tide_fid_av *av)
{
	tide_domain_lock(av->domain);
	tide_av_keys_release(av, &scope->keyring);
	av->users--;
	tide_domain_unlock(av->domain);
}
