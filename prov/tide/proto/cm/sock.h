/*
 * A handshake socket, on which the messages of link/handshake.h pass. This module reads and checks
 * them. The socket's owner (a listener, or a connection that is dialling or accepting) decides what
 * to do about each.
 */
#ifndef TIDE_PROTO_CM_SOCK_H
#define TIDE_PROTO_CM_SOCK_H

#include "proto/cm/identity.h"
#include "transport/path.h"

struct tide_cm_sock;

/* Each of these may end the socket, and `failed` must. Only a dialler needs `joined`. */
struct tide_cm_sock_ops {
	void (*got_hello)(struct tide_cm_sock *sock);
	void (*got_msg)(struct tide_cm_sock *sock);
	/* `error` is a positive errno, or 0 if `verdict` says what was wrong. */
	void (*failed)(struct tide_cm_sock *sock, int error);
	/* A join that gave -EINPROGRESS has succeeded. */
	void (*joined)(struct tide_cm_sock *sock);
};

enum tide_cm_sock_state {
	TIDE_CM_SOCK_CONNECTING,
	TIDE_CM_SOCK_AWAITS_HELLO,
	TIDE_CM_SOCK_AWAITS_MSG,
	TIDE_CM_SOCK_AWAITS_PATH
};

/* An open or accept that passes descriptors, which the kernel may not take at once. */
struct tide_cm_offer {
	struct tide_cm_msg msg;
	unsigned passed; /* how many of the process's offers had gone at the time `since` */
	uint64_t since;
	struct tide_timer timer; /* set while the message waits */
};

struct tide_cm_sock {
	const struct tide_cm_sock_ops *ops;
	void *owner;
	struct tide_list member; /* only the owner uses these two */
	uint64_t deadline;

	struct tide_progress *progress; /* NULL while it is parked */
	const struct tide_identity *identity;
	enum tide_cm_sock_state state;
	enum tide_verdict verdict;
	bool dialled;
	bool unix_socket;
	bool same_host;
	bool confined; /* the endpoint that first had the socket is confined (rule S1) */
	/* The address that we dialled, or where an accepted TCP socket is from. */
	struct tide_addr remote;
	int socket;
	struct tide_watch watch;
	struct tide_transcript transcript;
	struct tide_key_share share; /* ours, until the hellos have passed */
	struct tide_cipher *cipher;  /* from then on, if the socket is encrypted */
	uint8_t encrypted_msg[sizeof(struct tide_cm_msg) + TIDE_CIPHER_TAG_SIZE]; /* as it comes */

	size_t have;		 /* bytes so far of the message that is being read */
	struct tide_hello hello; /* the peer's, less the addresses that mean nothing here */
	struct tide_cm_msg msg;	 /* the peer's latest */
	uint64_t sent_ms;	 /* by tide_boot_ms, just before our latest cm_msg */
	uint32_t peer_window;
	struct tide_path path;
	struct tide_path_half ours;
	struct tide_path_half theirs;
	struct tide_cm_offer offer;
};

/*
 * Takes over the socket, even if it fails and returns NULL. `dialled` is the address that we
 * dialled, or NULL for a socket that we accepted.
 */
struct tide_cm_sock *tide_cm_sock_start(struct tide_progress *progress,
					const struct tide_identity *identity, int socket,
					bool unix_socket, const struct tide_addr *dialled);

/* Closes and frees the socket, with any path that has not been attached. */
void tide_cm_sock_end(struct tide_cm_sock *sock);

/* Reads what has come, without waiting for the service thread. */
void tide_cm_sock_poll(struct tide_cm_sock *sock);

/* A parked socket belongs to no worker, so it can pass from a passive endpoint to an endpoint. */
void tide_cm_sock_park(struct tide_cm_sock *sock);
int tide_cm_sock_unpark(struct tide_cm_sock *sock, struct tide_progress *progress,
			const struct tide_identity *identity);

/* The address at which the peer reached us, on an accepted socket whose hello has come. */
struct tide_addr tide_cm_sock_our_addr(const struct tide_cm_sock *sock);

/* The transports that both ends have, and that this kind of socket can lead to. */
unsigned tide_cm_sock_transports(const struct tide_cm_sock *sock);

/* The optional features that both ends have. */
static inline uint64_t tide_cm_sock_features(const struct tide_cm_sock *sock)
{
	return sock->identity->features & sock->hello.features;
}

/* Makes our half of the path, for the open or accept that is to follow. */
int tide_cm_sock_offer(struct tide_cm_sock *sock, struct tide_iface *iface,
		       enum tide_transport transport);

/*
 * Joins the half that came with the peer's open or accept. If a dialler gets -EINPROGRESS, `joined`
 * or `failed` follows.
 */
int tide_cm_sock_join(struct tide_cm_sock *sock);

/* Closes the descriptors that came with that half, once it will not be joined again. */
void tide_cm_sock_close_theirs(struct tide_cm_sock *sock);

/* Whether the peer's latest message names our transport, or one that we have now fallen back to. */
bool tide_cm_sock_agree(struct tide_cm_sock *sock);

/* If sending fails, `failed` is called later. */
void tide_cm_sock_send(struct tide_cm_sock *sock, struct tide_cm_msg *msg);

/* Defers or refuses the peer's open, and ends the socket. */
void tide_cm_sock_turn_down(struct tide_cm_sock *sock, enum tide_cm_msg_type type, const void *data,
			    size_t size);

/* These give up the descriptor, and the cipher or NULL, for the path that is being attached. */
int tide_cm_sock_take_socket(struct tide_cm_sock *sock);
struct tide_cipher *tide_cm_sock_take_cipher(struct tide_cm_sock *sock);

#endif
