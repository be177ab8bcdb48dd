#include "util/cipher.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#ifdef HAVE_LIBSODIUM
#include <sodium.h>

#include "util/random.h"

#define KEY_SIZE 32
#define NONCE_SIZE 12

/* Sets these keys apart from anything else that is derived from the same secrets. */
#define CONTEXT "tide key"

_Static_assert(TIDE_KEY_SHARE_SIZE == crypto_kx_PUBLICKEYBYTES &&
		       TIDE_CIPHER_TAG_SIZE == crypto_aead_aes256gcm_ABYTES,
	       "the wire format is fixed");

struct direction {
	crypto_aead_aes256gcm_state expanded; /* the key, made ready for AES */
	uint8_t key[KEY_SIZE];
	uint64_t count;
};

struct tide_cipher {
	struct direction out, in;
	bool aes;
};
_Static_assert(_Alignof(struct tide_cipher) <= _Alignof(max_align_t), "malloc aligns it");

struct nonce {
	uint8_t bytes[NONCE_SIZE];
};

bool tide_cipher_has_aes(void)
{
	return sodium_init() >= 0 && crypto_aead_aes256gcm_is_available();
}

bool tide_key_share_make(struct tide_key_share *share)
{
	uint8_t seed[crypto_kx_SEEDBYTES];
	bool made = tide_random(seed, sizeof(seed)) &&
		    !crypto_kx_seed_keypair(share->public_key, share->secret_key, seed);

	sodium_memzero(seed, sizeof(seed));
	return made;
}

static void expand_key(const struct tide_cipher *cipher, struct direction *direction)
{
	if (cipher->aes)
		crypto_aead_aes256gcm_beforenm(&direction->expanded, direction->key);
}

static void bind_key(uint8_t *key, const struct tide_cipher_terms *terms)
{
	crypto_auth_hmacsha256_state state;

	crypto_auth_hmacsha256_init(&state, terms->auth_key, terms->auth_key_size);
	crypto_auth_hmacsha256_update(&state, (const uint8_t *) CONTEXT, strlen(CONTEXT));
	crypto_auth_hmacsha256_update(&state, terms->transcript, terms->transcript_size);
	crypto_auth_hmacsha256_update(&state, key, KEY_SIZE);
	crypto_auth_hmacsha256_final(&state, key);
	sodium_memzero(&state, sizeof(state));
}

static bool exchange_keys(struct tide_cipher *cipher, const struct tide_cipher_terms *terms)
{
	return !(terms->dialler ? crypto_kx_client_session_keys : crypto_kx_server_session_keys)(
		cipher->in.key, cipher->out.key, terms->ours->public_key, terms->ours->secret_key,
		terms->theirs);
}

int tide_cipher_create(const struct tide_cipher_terms *terms, struct tide_cipher **cipher)
{
	struct tide_cipher *fresh = calloc(1, sizeof(*fresh));

	assert(terms->auth_key_size && (!terms->aes || tide_cipher_has_aes()));
	if (!fresh)
		return -ENOMEM;
	if (!exchange_keys(fresh, terms)) {
		tide_cipher_destroy(fresh);
		return -EPROTO;
	}
	fresh->aes = terms->aes;
	bind_key(fresh->out.key, terms);
	bind_key(fresh->in.key, terms);
	expand_key(fresh, &fresh->out);
	expand_key(fresh, &fresh->in);
	*cipher = fresh;
	return 0;
}

void tide_cipher_destroy(struct tide_cipher *cipher)
{
	if (cipher)
		sodium_memzero(cipher, sizeof(*cipher));
	free(cipher);
}

const char *tide_cipher_name(const struct tide_cipher *cipher)
{
	return cipher->aes ? "AES-256-GCM" : "ChaCha20-Poly1305";
}

static struct nonce nonce_of(const struct direction *direction)
{
	struct nonce nonce = {{0}};

	memcpy(nonce.bytes, &direction->count, sizeof(direction->count));
	return nonce;
}

static void count_message(const struct tide_cipher *cipher, struct direction *direction)
{
	uint8_t next[KEY_SIZE];

	if (++direction->count % TIDE_CIPHER_MESSAGES_PER_KEY)
		return;
	crypto_kdf_derive_from_key(next, sizeof(next), direction->count, CONTEXT, direction->key);
	memcpy(direction->key, next, sizeof(next));
	sodium_memzero(next, sizeof(next));
	expand_key(cipher, direction);
}

void tide_cipher_encrypt(struct tide_cipher *cipher, uint8_t *to, const void *plain, size_t size)
{
	struct direction *out = &cipher->out;
	const struct nonce nonce = nonce_of(out);

	if (cipher->aes)
		crypto_aead_aes256gcm_encrypt_afternm(to, NULL, plain, size, NULL, 0, NULL,
						      nonce.bytes, &out->expanded);
	else
		crypto_aead_chacha20poly1305_ietf_encrypt(to, NULL, plain, size, NULL, 0, NULL,
							  nonce.bytes, out->key);
	count_message(cipher, out);
}

bool tide_cipher_decrypt(struct tide_cipher *cipher, void *to, const uint8_t *from, size_t size)
{
	struct direction *in = &cipher->in;
	const struct nonce nonce = nonce_of(in);
	size_t total = size + TIDE_CIPHER_TAG_SIZE;
	int failed;

	if (cipher->aes)
		failed = crypto_aead_aes256gcm_decrypt_afternm(to, NULL, NULL, from, total, NULL, 0,
							       nonce.bytes, &in->expanded);
	else
		failed = crypto_aead_chacha20poly1305_ietf_decrypt(to, NULL, NULL, from, total,
								   NULL, 0, nonce.bytes, in->key);
	if (!failed)
		count_message(cipher, in);
	return !failed;
}
#else
/* Such a build refuses FI_TIDE_ENCRYPT, and can make no cipher. */
bool tide_cipher_has_aes(void)
{
	return false;
}

bool tide_key_share_make(struct tide_key_share *share)
{
	(void) share;
	return false;
}

int tide_cipher_create(const struct tide_cipher_terms *terms, struct tide_cipher **cipher)
{
	(void) terms;
	(void) cipher;
	return -ENOSYS;
}

void tide_cipher_destroy(struct tide_cipher *cipher)
{
	(void) cipher;
}

const char *tide_cipher_name(const struct tide_cipher *cipher)
{
	(void) cipher;
	abort();
}

void tide_cipher_encrypt(struct tide_cipher *cipher, uint8_t *to, const void *plain, size_t size)
{
	(void) cipher;
	(void) to;
	(void) plain;
	(void) size;
	abort();
}

bool tide_cipher_decrypt(struct tide_cipher *cipher, void *to, const uint8_t *from, size_t size)
{
	(void) cipher;
	(void) to;
	(void) from;
	(void) size;
	abort();
}
#endif
