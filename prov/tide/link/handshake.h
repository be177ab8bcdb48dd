/*
 * The five messages that open or resume a link, all little-endian:
 *
 *   dialler:  hello         open                           confirm
 *   listener:        hello        accept, defer or refuse
 *
 * The three after the hellos are each a struct tide_cm_msg. With an authorization key, every
 * message has a MAC over itself and all before it. The hellos carry nonces, so a recorded handshake
 * cannot be replayed. Under TIDE_FEATURE_ENCRYPT they carry key shares too, and all that follows
 * them on a TCP socket is encrypted.
 */
#ifndef TIDE_LINK_HANDSHAKE_H
#define TIDE_LINK_HANDSHAKE_H

#include "util/address.h"
#include "util/cipher.h"
#include "util/settings.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "tide's wire format is little-endian"
#endif

/* Covers the handshake, the frames and the shared rings. */
#define TIDE_WIRE_VERSION 3

/*
 * The optional features, a bit for each. A link has those that both ends announce, so a new one
 * needs no new wire version.
 */
#define TIDE_FEATURE_ENCRYPT (UINT64_C(1) << 0) /* a demand: both ends announce it, or neither */
#define TIDE_FEATURE_AES (UINT64_C(1) << 1)	/* encryption may use AES-256-GCM */

/* Those that every endpoint of this build announces. */
#define TIDE_FEATURES 0

#define TIDE_HELLO_TRANSPORTS 16
#define TIDE_HELLO_ADDRESSES 256
#define TIDE_HANDSHAKE_DATA_MAX 256
#define TIDE_HANDSHAKE_PATH_INFO 64
#define TIDE_MAC_SIZE 32

/* These bytes start a hello in every wire version. */
struct tide_preamble {
	char magic[4];
	uint32_t version;
};

enum tide_hello_flags {
	TIDE_HELLO_DIALLER = 1 << 0,
	TIDE_HELLO_CONNECTED = 1 << 1, /* FI_EP_MSG */
	TIDE_HELLO_KEYED = 1 << 2,
	TIDE_HELLO_BEHIND_NAT = 1 << 3, /* its name is not an address of its own host */
	TIDE_HELLO_FIREWALLED = 1 << 4	/* other hosts are not to dial it */
};

/* Only the addresses that are in use are sent. Unknown transports and features are ignored. */
struct tide_hello {
	struct tide_preamble preamble;
	uint16_t flags;
	uint16_t transports; /* a set: see transport/table.h */
	uint32_t address_count;
	uint64_t incarnation;
	uint64_t features;
	uint8_t nonce[16];
	/*
	 * The address that was dialled, which a Unix socket does not show. Zeros from the listener.
	 */
	struct tide_addr dialled;
	uint8_t key_share[TIDE_KEY_SHARE_SIZE]; /* zeros unless the socket will be encrypted */
	uint8_t mac[TIDE_MAC_SIZE];		/* covers the addresses too */
	/* The first is the endpoint's name. A wildcard means that it has every loopback address. */
	struct tide_addr addresses[TIDE_HELLO_ADDRESSES];
};

#define TIDE_HELLO_HEAD offsetof(struct tide_hello, addresses)
_Static_assert(TIDE_HELLO_HEAD == 136, "the wire format is fixed");

enum tide_cm_msg_type {
	TIDE_CM_MSG_OPEN = 1,
	TIDE_CM_MSG_ACCEPT,
	TIDE_CM_MSG_DEFER,
	TIDE_CM_MSG_REFUSE,
	TIDE_CM_MSG_CONFIRM,
	TIDE_CM_MSG_TRIAL,   /* makes a path for a live epoch, ahead of the open that resumes it */
	TIDE_CM_MSG_SENTINEL /* makes the socket an epoch's sentinel: see proto/cm/sentinel.h */
};

enum tide_sentinel_need {
	TIDE_SENTINEL_NEEDLESS,
	TIDE_SENTINEL_UNLESS_PROBED,
	TIDE_SENTINEL_NEEDED
};

struct tide_cm_msg {
	uint8_t type;
	uint8_t transport;
	uint8_t extra; /* a second link between two endpoints: only the dialler sends on it */
	uint8_t rx_contexts;
	uint32_t window;
	uint32_t timeout_ms;
	uint32_t data_size;
	uint32_t linger_ms;
	uint16_t over_bound; /* if not 0, this epoch starts with provisional sends */
	uint16_t sentinel;   /* in an accept: an enum tide_sentinel_need */
	uint64_t epoch;
	uint64_t received; /* of the epoch's stream: where a replay starts */
	uint64_t age_ms;   /* of the sender, or 0: see proto/cm/stranger.h */
	uint8_t path_info[TIDE_HANDSHAKE_PATH_INFO];
	uint8_t data[TIDE_HANDSHAKE_DATA_MAX]; /* FI_EP_MSG: the application's */
	uint8_t mac[TIDE_MAC_SIZE];
};
_Static_assert(sizeof(struct tide_cm_msg) == 400, "the wire format is fixed");

struct tide_key {
	size_t size; /* 0: none */
	uint8_t bytes[TIDE_AUTH_KEY_MAX];
};

/* The chain of MACs of one handshake. */
struct tide_transcript {
	struct tide_key key;
	uint8_t last[TIDE_MAC_SIZE];
};

enum tide_verdict {
	TIDE_VERDICT_GOOD,
	TIDE_VERDICT_NOT_TIDE,
	TIDE_VERDICT_VERSION,
	TIDE_VERDICT_MALFORMED,
	TIDE_VERDICT_ENDPOINT_TYPE,
	TIDE_VERDICT_KEY,
	TIDE_VERDICT_ONLY_WE_ENCRYPT,
	TIDE_VERDICT_ONLY_THEY_ENCRYPT,
	TIDE_VERDICT_DIVERTED
};

/* Gives -FI_EINVAL for too long a key, and -FI_ENOSYS in a build that cannot prove one. */
int tide_key_set(struct tide_key *key, const void *bytes, size_t size);

/* The length on the wire. A hello whose address count is impossible ends at its head. */
size_t tide_hello_size(const struct tide_hello *hello);

/* Fills in the preamble, the key's flag and the MAC. */
void tide_hello_seal(struct tide_transcript *transcript, struct tide_hello *hello);
void tide_cm_msg_seal(struct tide_transcript *transcript, struct tide_cm_msg *msg);

enum tide_verdict tide_preamble_check(const struct tide_preamble *preamble);

/* `flags` are the role and endpoint type that the hello must have. */
enum tide_verdict tide_hello_check(struct tide_transcript *transcript,
				   const struct tide_hello *hello, unsigned flags);
enum tide_verdict tide_cm_msg_check(struct tide_transcript *transcript,
				    const struct tide_cm_msg *msg);

/*
 * Judges a well-formed hello against the features that we announce. The key alone does not show who
 * has answered: the network could lead a dial to any holder of it, the dialler included. So the
 * hello must announce the address `dialled`, unless that is NULL.
 */
enum tide_verdict tide_hello_check_encryption(const struct tide_hello *hello, uint64_t our_features,
					      const struct tide_addr *dialled);

/* As tide_cipher_create, once both hellos are in the transcript. It wipes our share. */
int tide_hello_make_cipher(const struct tide_transcript *transcript,
			   const struct tide_hello *theirs, uint64_t common_features,
			   struct tide_key_share *ours, struct tide_cipher **cipher);

const char *tide_verdict_text(enum tide_verdict verdict);

#endif
