#include "link/handshake.h"

#include <rdma/fi_errno.h>

#ifdef HAVE_LIBSODIUM
#include <sodium.h>
#endif

#include "link/credit.h"

static const struct tide_preamble ours = {{'t', 'i', 'd', 'e'}, TIDE_WIRE_VERSION};

#ifdef HAVE_LIBSODIUM
_Static_assert(crypto_auth_hmacsha256_BYTES == TIDE_MAC_SIZE, "the wire format is fixed");

static bool can_prove_keys(void)
{
	return sodium_init() >= 0;
}

static void extend(struct tide_transcript *transcript, const void *message, size_t size,
		   const void *tail, size_t tail_size)
{
	crypto_auth_hmacsha256_state state;

	if (!transcript->key.size)
		return;
	crypto_auth_hmacsha256_init(&state, transcript->key.bytes, transcript->key.size);
	crypto_auth_hmacsha256_update(&state, transcript->last, TIDE_MAC_SIZE);
	crypto_auth_hmacsha256_update(&state, message, size);
	crypto_auth_hmacsha256_update(&state, tail, tail_size);
	crypto_auth_hmacsha256_final(&state, transcript->last);
}

static bool mac_matches(const struct tide_transcript *transcript, const uint8_t *mac)
{
	return !crypto_verify_32(transcript->last, mac);
}
#else
static bool can_prove_keys(void)
{
	return false;
}

static void extend(struct tide_transcript *transcript, const void *message, size_t size,
		   const void *tail, size_t tail_size)
{
	(void) transcript;
	(void) message;
	(void) size;
	(void) tail;
	(void) tail_size;
}

static bool mac_matches(const struct tide_transcript *transcript, const uint8_t *mac)
{
	return !memcmp(transcript->last, mac, TIDE_MAC_SIZE);
}
#endif

int tide_key_set(struct tide_key *key, const void *bytes, size_t size)
{
	if (size > sizeof(key->bytes) || (size && !bytes))
		return -FI_EINVAL;
	if (size && !can_prove_keys())
		return -FI_ENOSYS;
	key->size = size;
	if (size)
		memcpy(key->bytes, bytes, size);
	return 0;
}

size_t tide_hello_size(const struct tide_hello *hello)
{
	size_t count = hello->address_count <= TIDE_HELLO_ADDRESSES ? hello->address_count : 0;

	return TIDE_HELLO_HEAD + count * sizeof(*hello->addresses);
}

static void extend_by_hello(struct tide_transcript *transcript, const struct tide_hello *hello)
{
	extend(transcript, hello, offsetof(struct tide_hello, mac), hello->addresses,
	       tide_hello_size(hello) - TIDE_HELLO_HEAD);
}

void tide_hello_seal(struct tide_transcript *transcript, struct tide_hello *hello)
{
	hello->preamble = ours;
	if (transcript->key.size)
		hello->flags |= TIDE_HELLO_KEYED;
	extend_by_hello(transcript, hello);
	memcpy(hello->mac, transcript->last, TIDE_MAC_SIZE);
}

void tide_cm_msg_seal(struct tide_transcript *transcript, struct tide_cm_msg *msg)
{
	extend(transcript, msg, offsetof(struct tide_cm_msg, mac), NULL, 0);
	memcpy(msg->mac, transcript->last, TIDE_MAC_SIZE);
}

enum tide_verdict tide_preamble_check(const struct tide_preamble *preamble)
{
	if (memcmp(preamble->magic, ours.magic, sizeof(ours.magic)) != 0)
		return TIDE_VERDICT_NOT_TIDE;
	return preamble->version == ours.version ? TIDE_VERDICT_GOOD : TIDE_VERDICT_VERSION;
}

static bool addresses_valid(const struct tide_hello *hello)
{
	if (!hello->address_count || hello->address_count > TIDE_HELLO_ADDRESSES)
		return false;
	for (uint32_t i = 0; i < hello->address_count; i++) {
		if (!tide_sockaddr_size(hello->addresses[i].family) || hello->addresses[i].auth_key)
			return false;
	}
	return !tide_addr_is_wildcard(&hello->addresses[0]);
}

enum tide_verdict tide_hello_check(struct tide_transcript *transcript,
				   const struct tide_hello *hello, unsigned flags)
{
	enum tide_verdict verdict = tide_preamble_check(&hello->preamble);
	unsigned wanted = flags | (transcript->key.size ? TIDE_HELLO_KEYED : 0);
	unsigned differing = (hello->flags ^ wanted) &
			     ~(unsigned) (TIDE_HELLO_BEHIND_NAT | TIDE_HELLO_FIREWALLED);

	if (verdict)
		return verdict;
	if (!hello->incarnation || !addresses_valid(hello) ||
	    (differing & ~(unsigned) (TIDE_HELLO_CONNECTED | TIDE_HELLO_KEYED)))
		return TIDE_VERDICT_MALFORMED;
	if (differing & TIDE_HELLO_CONNECTED)
		return TIDE_VERDICT_ENDPOINT_TYPE;
	extend_by_hello(transcript, hello);
	return !differing && mac_matches(transcript, hello->mac) ? TIDE_VERDICT_GOOD
								 : TIDE_VERDICT_KEY;
}

enum tide_verdict tide_cm_msg_check(struct tide_transcript *transcript,
				    const struct tide_cm_msg *msg)
{
	bool has_terms = msg->type == TIDE_CM_MSG_OPEN || msg->type == TIDE_CM_MSG_ACCEPT;

	extend(transcript, msg, offsetof(struct tide_cm_msg, mac), NULL, 0);
	if (!mac_matches(transcript, msg->mac))
		return TIDE_VERDICT_KEY;
	if (msg->type < TIDE_CM_MSG_OPEN || msg->type > TIDE_CM_MSG_SENTINEL ||
	    msg->sentinel > TIDE_SENTINEL_NEEDED || msg->transport >= TIDE_HELLO_TRANSPORTS ||
	    msg->data_size > sizeof(msg->data) ||
	    (has_terms &&
	     (msg->window < TIDE_CREDIT_WINDOW_MIN || msg->window > TIDE_CREDIT_WINDOW_MAX)))
		return TIDE_VERDICT_MALFORMED;
	return TIDE_VERDICT_GOOD;
}

/* Scopes are left out, since each host has its own. */
static bool announces(const struct tide_hello *hello, const struct tide_addr *addr)
{
	for (uint32_t i = 0; i < hello->address_count; i++) {
		struct tide_addr announced = hello->addresses[i];

		announced.scope = addr->scope;
		announced.auth_key = addr->auth_key;
		if (tide_addr_covers(&announced, addr))
			return true;
	}
	return false;
}

enum tide_verdict tide_hello_check_encryption(const struct tide_hello *hello, uint64_t our_features,
					      const struct tide_addr *dialled)
{
	if (our_features & ~hello->features & TIDE_FEATURE_ENCRYPT)
		return TIDE_VERDICT_ONLY_WE_ENCRYPT;
	if (hello->features & ~our_features & TIDE_FEATURE_ENCRYPT)
		return TIDE_VERDICT_ONLY_THEY_ENCRYPT;
	return dialled && !announces(hello, dialled) ? TIDE_VERDICT_DIVERTED : TIDE_VERDICT_GOOD;
}

int tide_hello_make_cipher(const struct tide_transcript *transcript,
			   const struct tide_hello *theirs, uint64_t common_features,
			   struct tide_key_share *ours, struct tide_cipher **cipher)
{
	const struct tide_cipher_terms terms = {
		.ours = ours,
		.theirs = theirs->key_share,
		.dialler = !(theirs->flags & TIDE_HELLO_DIALLER),
		.aes = common_features & TIDE_FEATURE_AES,
		.auth_key = transcript->key.bytes,
		.auth_key_size = transcript->key.size,
		.transcript = transcript->last,
		.transcript_size = sizeof(transcript->last),
	};
	int ret = tide_cipher_create(&terms, cipher);

	explicit_bzero(ours, sizeof(*ours));
	return ret;
}

const char *tide_verdict_text(enum tide_verdict verdict)
{
	static const char *const texts[] = {
		[TIDE_VERDICT_GOOD] = "it is in order",
		[TIDE_VERDICT_NOT_TIDE] = "it does not speak tide's protocol",
		[TIDE_VERDICT_VERSION] = "it speaks another wire version",
		[TIDE_VERDICT_MALFORMED] = "its handshake is malformed",
		[TIDE_VERDICT_ENDPOINT_TYPE] = "it is another type of endpoint",
		[TIDE_VERDICT_KEY] = "its authorization key differs",
		[TIDE_VERDICT_ONLY_WE_ENCRYPT] = "FI_TIDE_ENCRYPT is on here, and off there",
		[TIDE_VERDICT_ONLY_THEY_ENCRYPT] = "FI_TIDE_ENCRYPT is off here, and on there",
		[TIDE_VERDICT_DIVERTED] =
			"it does not announce that address, as FI_TIDE_ENCRYPT demands",
	};

	return texts[verdict];
}
