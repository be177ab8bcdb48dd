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

size_t tide_greeting_size(const struct tide_greeting *greeting)
{
	size_t count =
		greeting->address_count <= TIDE_GREETING_ADDRESSES ? greeting->address_count : 0;

	return TIDE_GREETING_HEAD + count * sizeof(*greeting->addresses);
}

static void extend_by_greeting(struct tide_transcript *transcript,
			       const struct tide_greeting *greeting)
{
	extend(transcript, greeting, offsetof(struct tide_greeting, mac), greeting->addresses,
	       tide_greeting_size(greeting) - TIDE_GREETING_HEAD);
}

void tide_greeting_seal(struct tide_transcript *transcript, struct tide_greeting *greeting)
{
	greeting->preamble = ours;
	if (transcript->key.size)
		greeting->flags |= TIDE_GREETING_KEYED;
	extend_by_greeting(transcript, greeting);
	memcpy(greeting->mac, transcript->last, TIDE_MAC_SIZE);
}

void tide_step_seal(struct tide_transcript *transcript, struct tide_step *step)
{
	extend(transcript, step, offsetof(struct tide_step, mac), NULL, 0);
	memcpy(step->mac, transcript->last, TIDE_MAC_SIZE);
}

enum tide_verdict tide_preamble_check(const struct tide_preamble *preamble)
{
	if (memcmp(preamble->magic, ours.magic, sizeof(ours.magic)) != 0)
		return TIDE_VERDICT_NOT_TIDE;
	return preamble->version == ours.version ? TIDE_VERDICT_GOOD : TIDE_VERDICT_VERSION;
}

static bool addresses_valid(const struct tide_greeting *greeting)
{
	if (!greeting->address_count || greeting->address_count > TIDE_GREETING_ADDRESSES)
		return false;
	for (uint32_t i = 0; i < greeting->address_count; i++) {
		if (!tide_sockaddr_size(greeting->addresses[i].family))
			return false;
	}
	return !tide_addr_is_wildcard(&greeting->addresses[0]);
}

enum tide_verdict tide_greeting_check(struct tide_transcript *transcript,
				      const struct tide_greeting *greeting, unsigned flags)
{
	enum tide_verdict verdict = tide_preamble_check(&greeting->preamble);
	unsigned wanted = flags | (transcript->key.size ? TIDE_GREETING_KEYED : 0);
	unsigned differing = greeting->flags ^ wanted;

	if (verdict)
		return verdict;
	if (!greeting->incarnation || !addresses_valid(greeting) ||
	    (differing & ~(unsigned) (TIDE_GREETING_CONNECTED | TIDE_GREETING_KEYED)))
		return TIDE_VERDICT_MALFORMED;
	if (differing & TIDE_GREETING_CONNECTED)
		return TIDE_VERDICT_ENDPOINT_TYPE;
	extend_by_greeting(transcript, greeting);
	return !differing && mac_matches(transcript, greeting->mac) ? TIDE_VERDICT_GOOD
								    : TIDE_VERDICT_KEY;
}

enum tide_verdict tide_step_check(struct tide_transcript *transcript, const struct tide_step *step)
{
	bool has_terms = step->type == TIDE_STEP_OPEN || step->type == TIDE_STEP_ACCEPT;

	extend(transcript, step, offsetof(struct tide_step, mac), NULL, 0);
	if (!mac_matches(transcript, step->mac))
		return TIDE_VERDICT_KEY;
	if (step->type < TIDE_STEP_OPEN || step->type > TIDE_STEP_CONFIRM ||
	    step->transport >= TIDE_TRANSPORTS || step->data_size > sizeof(step->data) ||
	    (has_terms &&
	     (step->window < TIDE_CREDIT_WINDOW_MIN || step->window > TIDE_CREDIT_WINDOW_MAX)))
		return TIDE_VERDICT_MALFORMED;
	return TIDE_VERDICT_GOOD;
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
	};

	return texts[verdict];
}
