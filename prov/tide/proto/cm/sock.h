/* A socket on which a handshake is under way. It reads and checks; its owner decides. */
#ifndef TIDE_PROTO_CM_SOCK_H
#define TIDE_PROTO_CM_SOCK_H

#include "proto/cm/identity.h"
#include "transport/path.h"

struct tide_call;

/* Each may end the call, and `failed` must. Only a dialler needs `joined`. */
struct tide_call_ops {
	void (*greeted)(struct tide_call *call);
	void (*stepped)(struct tide_call *call);
	/* `error` is a positive errno, or 0 if `verdict` says what was wrong. */
	void (*failed)(struct tide_call *call, int error);
	void (*joined)(struct tide_call *call);
};

enum tide_call_state {
	TIDE_CALL_CONNECTING,
	TIDE_CALL_AWAITS_GREETING,
	TIDE_CALL_AWAITS_STEP,
	TIDE_CALL_AWAITS_PATH
};

struct tide_call {
	const struct tide_call_ops *ops;
	void *owner;
	struct tide_list member; /* the owner's to use */
	uint64_t deadline;	 /* the same */

	struct tide_worker *worker; /* NULL while it is parked */
	const struct tide_identity *identity;
	enum tide_call_state state;
	enum tide_verdict verdict;
	bool dialled;
	bool unix_socket;
	bool same_host;
	struct tide_addr remote; /* what was dialled, or where a TCP call came from */
	int socket;
	struct tide_watch watch;
	struct tide_transcript transcript;

	size_t have;		       /* of the message that is being read */
	struct tide_greeting greeting; /* theirs, less the addresses that mean nothing here */
	struct tide_step step;	       /* their latest */
	uint32_t peer_window;
	struct tide_path path;
	struct tide_path_half ours;
	struct tide_path_half theirs;
};

/*
 * Takes over the socket, even if it fails and returns NULL. `dialled` is the address that we
 * called, or NULL for their call.
 */
struct tide_call *tide_call_start(struct tide_worker *worker, const struct tide_identity *identity,
				  int socket, bool unix_socket, const struct tide_addr *dialled);

/* Frees it, with whatever has not been attached. */
void tide_call_end(struct tide_call *call);

/* Reads what has come, without waiting for the service thread. */
void tide_call_poll(struct tide_call *call);

/* A parked call belongs to no worker, and so can move to another. */
void tide_call_park(struct tide_call *call);
int tide_call_unpark(struct tide_call *call, struct tide_worker *worker,
		     const struct tide_identity *identity);

/* The transports that both ends have, and that this call can lead to. */
unsigned tide_call_transports(const struct tide_call *call);

/* The optional features that both ends have. */
static inline uint64_t tide_call_features(const struct tide_call *call)
{
	return call->identity->features & call->greeting.features;
}

/* Makes our half of the path, for the open or accept that is to follow. */
int tide_call_offer(struct tide_call *call, struct tide_hub *hub, enum tide_transport transport);

/*
 * Joins the half that came with their open or accept. If a dialler gets -EINPROGRESS, `joined` or
 * `failed` follows.
 */
int tide_call_join(struct tide_call *call);

/* Whether their latest step's transport is ours, or one that we have now fallen back to. */
bool tide_call_agree(struct tide_call *call);

/* A failure shows as the call's own, later. */
void tide_call_send(struct tide_call *call, struct tide_step *step);

/* Defers or refuses their open, and ends the call. */
void tide_call_turn_down(struct tide_call *call, enum tide_step_type type, const void *data,
			 size_t size);

int tide_call_take_socket(struct tide_call *call);

#endif
