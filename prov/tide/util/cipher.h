/*
 * The encryption of one connection, by libsodium's constructions as they are.
 *
 * Each end makes a *key share* for that connection alone. X25519 turns the two into a key for each
 * direction, and HMAC-SHA-256 binds those to the authorization key and the handshake. A message's
 * nonce is its number, so one that is repeated, left out or sent back does not decrypt.
 */
#ifndef TIDE_UTIL_CIPHER_H
#define TIDE_UTIL_CIPHER_H

#include "util/base.h"

#define TIDE_KEY_SHARE_SIZE 32
#define TIDE_CIPHER_TAG_SIZE 16

/* A key protects this many messages and is then replaced, well within AES-GCM's limits. */
#define TIDE_CIPHER_MESSAGES_PER_KEY (1U << 16)

struct tide_cipher;

struct tide_key_share {
	uint8_t public_key[TIDE_KEY_SHARE_SIZE];
	uint8_t secret_key[TIDE_KEY_SHARE_SIZE];
};

struct tide_cipher_terms {
	const struct tide_key_share *ours;
	const uint8_t *theirs; /* the peer's public key */
	bool dialler;
	bool aes; /* AES-256-GCM, or else ChaCha20-Poly1305 */
	const uint8_t *auth_key;
	size_t auth_key_size;
	const uint8_t *transcript; /* stands for all that the two ends have said so far */
	size_t transcript_size;
};

/* Whether this processor has the instructions that AES-256-GCM needs. */
bool tide_cipher_has_aes(void);

/* Returns false if there are no random bytes to be had. The caller wipes the share after use. */
bool tide_key_share_make(struct tide_key_share *share) __attribute__((warn_unused_result));

/* Gives -ENOMEM, or -EPROTO for a public key that is unfit. */
int tide_cipher_create(const struct tide_cipher_terms *terms, struct tide_cipher **cipher);

/* Wipes the keys. `cipher` may be NULL. */
void tide_cipher_destroy(struct tide_cipher *cipher);

const char *tide_cipher_name(const struct tide_cipher *cipher);

/* Writes the next message, and then its tag. `to` and `plain` may be the same. */
void tide_cipher_encrypt(struct tide_cipher *cipher, uint8_t *to, const void *plain, size_t size);

/*
 * Takes the next message, of `size` bytes and a tag; `to` and `from` may be the same. If it returns
 * false, the message was not the peer's next, and `to` holds nothing of use.
 */
bool tide_cipher_decrypt(struct tide_cipher *cipher, void *to, const uint8_t *from, size_t size)
	__attribute__((warn_unused_result));

#endif
