#include "proto/cm/sock.h"

#include <assert.h>
#include <errno.h>

#include "util/log.h"
#include "util/process.h"
#include "util/random.h"

/*
 * A join gets this long, and at most a quarter of the connect timeout, to leave time to fall back.
 */
#define JOIN_TIMEOUT_MS 5000

/* Descriptors that the kernel has refused are offered again at multiples of this time. */
#define RESEND_MS 32

/* That ends once it has taken none of the process's for this part of the connect timeout. */
#define RESEND_PARTS 8

_Static_assert(TIDE_PATH_INFO_SIZE == TIDE_HANDSHAKE_PATH_INFO, "a cm_msg carries a path's half");
_Static_assert(TIDE_TRANSPORTS <= TIDE_HELLO_TRANSPORTS, "a hello has a bit for each");

static unsigned hello_flags(const struct tide_cm_sock *sock, bool dialler)
{
	return (dialler ? TIDE_HELLO_DIALLER : 0U) |
	       (sock->identity->connected ? TIDE_HELLO_CONNECTED : 0U);
}

/* A Unix socket leads only to this user's processes on this host. */
static bool must_encrypt(const struct tide_cm_sock *sock)
{
	return sock->identity->features & TIDE_FEATURE_ENCRYPT && !sock->unix_socket;
}

/*
 * A failed send shuts the socket down, which makes it readable, so the next read reports the
 * failure.
 */
static void send_message(struct tide_cm_sock *sock, const void *message, size_t size)
{
	if (tide_socket_send(sock->socket, message, size, NULL))
		shutdown(sock->socket, SHUT_RDWR);
}

/*
 * Sends the open or accept that passes our half's descriptors. The kernel refuses that while the
 * user's processes together have more in flight than ulimit -n, as when a full host starts to talk.
 * Their receivers soon take them, so the message waits for that.
 */
static void send_offer(struct tide_timer *timer)
{
	static atomic_uint passed;
	static _Atomic uint64_t refused_in = TIDE_NEVER; /* one refusal stands for a whole turn */
	struct tide_cm_sock *sock = tide_container(timer, struct tide_cm_sock, offer.timer);
	struct tide_cm_offer *offer = &sock->offer;
	uint64_t now = tide_progress_now(sock->progress), turn = now / RESEND_MS;
	int ret = -ETOOMANYREFS;

	if (turn != refused_in)
		ret = tide_socket_send(sock->socket, &offer->msg, sizeof(offer->msg),
				       sock->ours.fds);
	if (!ret) {
		passed++;
		return;
	}
	if (offer->passed != passed) {
		offer->passed = passed;
		offer->since = now;
	}
	if (ret == -ETOOMANYREFS)
		refused_in = turn;
	if (ret == -ETOOMANYREFS &&
	    now - offer->since < sock->identity->link.connect_timeout_ms / RESEND_PARTS)
		tide_progress_set_timer(sock->progress, timer, (turn + 1) * RESEND_MS);
	else
		shutdown(sock->socket, SHUT_RDWR);
}

static void announce_addresses(const struct tide_cm_sock *sock, struct tide_hello *hello)
{
	const struct tide_identity *identity = sock->identity;
	struct tide_addr theirs;

	if (identity->firewalled)
		hello->flags |= TIDE_HELLO_FIREWALLED;
	if (tide_identity_announces(identity)) {
		hello->flags |= TIDE_HELLO_BEHIND_NAT;
		hello->addresses[hello->address_count++] = tide_identity_name(identity);
	}
	for (size_t i = 0; i < identity->address_count; i++) {
		if (sock->same_host || !tide_addr_is_loopback(&identity->addresses[i]))
			hello->addresses[hello->address_count++] = identity->addresses[i];
	}
	if (sock->same_host && tide_addr_is_wildcard(&identity->bound))
		hello->addresses[hello->address_count++] = identity->bound;
	if (!hello->address_count) {
		tide_socket_ends(sock->socket, &hello->addresses[hello->address_count++], &theirs);
		hello->addresses[0].port = identity->bound.port;
	}
}

static void send_hello(struct tide_cm_sock *sock, struct tide_transcript *transcript)
{
	const struct tide_identity *identity = sock->identity;
	struct tide_hello hello = {
		.flags = (uint16_t) hello_flags(sock, sock->dialled),
		.transports = (uint16_t) identity->transports,
		.incarnation = identity->link.incarnation,
		.features = identity->features,
	};

	if (sock->dialled)
		hello.dialled = sock->remote;
	announce_addresses(sock, &hello);
	if (!tide_random(hello.nonce, sizeof(hello.nonce)) ||
	    (must_encrypt(sock) && !sock->verdict && !tide_key_share_make(&sock->share))) {
		shutdown(sock->socket, SHUT_RDWR);
		return;
	}
	memcpy(hello.key_share, sock->share.public_key, sizeof(hello.key_share));
	tide_hello_seal(transcript, &hello);
	send_message(sock, &hello, tide_hello_size(&hello));
}

/*
 * Drops the peer's addresses that this host has too (on a bridge, say), since they lead here. An
 * announced name stays, since this host may be the NAT.
 */
static void drop_local_addresses(struct tide_cm_sock *sock)
{
	struct tide_hello *hello = &sock->hello;
	struct tide_addr fallback = sock->remote;
	uint32_t kept = !!(hello->flags & TIDE_HELLO_BEHIND_NAT);

	fallback.port = hello->addresses[0].port;
	for (uint32_t i = kept; i < hello->address_count; i++) {
		if (!tide_socket_is_local(&hello->addresses[i]))
			hello->addresses[kept++] = hello->addresses[i];
	}
	if (!kept)
		hello->addresses[kept++] = fallback;
	hello->address_count = kept;
}

/*
 * Each host numbers its interfaces in its own way. An application here may know a link-local
 * address by our scope, or by the peer's, as fi_getname gave it; so the list gets both.
 */
static void translate_scopes(struct tide_cm_sock *sock)
{
	struct tide_hello *hello = &sock->hello;
	uint32_t scope = sock->remote.scope, announced = hello->address_count;

	for (uint32_t i = 0; scope && i < announced; i++) {
		struct tide_addr *addr = &hello->addresses[i];

		if (!addr->scope || addr->scope == scope)
			continue;
		if (hello->address_count < TIDE_HELLO_ADDRESSES)
			hello->addresses[hello->address_count++] = *addr;
		addr->scope = scope;
	}
}

static void reject(struct tide_cm_sock *sock, enum tide_verdict verdict)
{
	sock->verdict = verdict;
	if (verdict == TIDE_VERDICT_VERSION)
		tide_alert(
			"refused a peer %s%s: it speaks wire version %u, and this build speaks %u",
			sock->unix_socket ? "on this host" : "at ",
			sock->unix_socket ? "" : tide_addr_format(&sock->remote).text,
			sock->hello.preamble.version, TIDE_WIRE_VERSION);
	/* This hello has no valid MAC. It only lets the dialler report what is wrong. */
	if (!sock->dialled && sock->state == TIDE_CM_SOCK_AWAITS_HELLO &&
	    verdict != TIDE_VERDICT_NOT_TIDE)
		send_hello(sock,
			   &(struct tide_transcript){.key.size = !!sock->transcript.key.size});
	sock->ops->failed(sock, 0);
}

/* A hello does not name its key, so a listener that has several tries each. */
static enum tide_verdict check_hello(struct tide_cm_sock *sock)
{
	const struct tide_keyring *ring = &sock->identity->keyring;
	unsigned flags = hello_flags(sock, !sock->dialled);
	enum tide_verdict verdict = TIDE_VERDICT_KEY;

	if (sock->dialled || !ring->keys)
		return tide_hello_check(&sock->transcript, &sock->hello, flags);
	for (uint8_t number = 1; number <= TIDE_KEYRING_MAX && verdict == TIDE_VERDICT_KEY;
	     number++) {
		const struct tide_key *key = tide_keyring_find(ring, number);

		if (!key)
			continue;
		sock->transcript = (struct tide_transcript){.key = *key};
		sock->remote.auth_key = number;
		verdict = tide_hello_check(&sock->transcript, &sock->hello, flags);
	}
	return verdict;
}

/* A peer that was not given the setting often lacks the key too, so its hello need prove none. */
static enum tide_verdict check_encryption(const struct tide_cm_sock *sock, bool proven)
{
	bool may_be_diverted = proven && must_encrypt(sock) && sock->dialled;
	enum tide_verdict verdict = tide_hello_check_encryption(
		&sock->hello, sock->identity->features, may_be_diverted ? &sock->remote : NULL);

	if (verdict)
		tide_alert("refused a peer %s%s: %s", sock->unix_socket ? "on this host" : "at ",
			   sock->unix_socket ? "" : tide_addr_format(&sock->remote).text,
			   tide_verdict_text(verdict));
	return verdict || proven ? verdict : TIDE_VERDICT_KEY;
}

static int start_cipher(struct tide_cm_sock *sock)
{
	int ret = tide_hello_make_cipher(&sock->transcript, &sock->hello,
					 tide_cm_sock_features(sock), &sock->share, &sock->cipher);

	if (!ret)
		tide_info(EP_CTRL, "the connection with %s is encrypted by %s\n",
			  tide_addr_format(&sock->remote).text, tide_cipher_name(sock->cipher));
	return ret;
}

static void take_hello(struct tide_cm_sock *sock)
{
	enum tide_verdict verdict = check_hello(sock);
	int ret;

	if (!verdict || verdict == TIDE_VERDICT_KEY)
		verdict = check_encryption(sock, !verdict);
	if (verdict) {
		reject(sock, verdict);
		return;
	}
	if (!sock->same_host) {
		translate_scopes(sock);
		drop_local_addresses(sock);
	}
	for (uint32_t i = 0; i < sock->hello.address_count; i++)
		sock->hello.addresses[i].auth_key = sock->remote.auth_key;
	if (!sock->dialled)
		send_hello(sock, &sock->transcript);
	ret = must_encrypt(sock) ? start_cipher(sock) : 0;
	if (ret) {
		sock->ops->failed(sock, -ret);
		return;
	}
	sock->state = TIDE_CM_SOCK_AWAITS_MSG;
	sock->ops->got_hello(sock);
}

static bool has_path_half(const struct tide_cm_msg *msg)
{
	return msg->type == TIDE_CM_MSG_OPEN || msg->type == TIDE_CM_MSG_ACCEPT ||
	       msg->type == TIDE_CM_MSG_TRIAL;
}

static void take_msg(struct tide_cm_sock *sock)
{
	enum tide_verdict verdict = TIDE_VERDICT_KEY;

	if (!sock->cipher ||
	    tide_cipher_decrypt(sock->cipher, &sock->msg, sock->encrypted_msg, sizeof(sock->msg)))
		verdict = tide_cm_msg_check(&sock->transcript, &sock->msg);
	if (verdict) {
		reject(sock, verdict);
		return;
	}
	if (has_path_half(&sock->msg)) {
		sock->peer_window = sock->msg.window;
		memcpy(sock->theirs.info, sock->msg.path_info, sizeof(sock->theirs.info));
	}
	sock->ops->got_msg(sock);
}

/* How long the message that is being read is, as far as can be told from what has come. */
static size_t expected_size(const struct tide_cm_sock *sock)
{
	if (sock->state != TIDE_CM_SOCK_AWAITS_HELLO)
		return sock->cipher ? sizeof(sock->encrypted_msg) : sizeof(sock->msg);
	return sock->have < TIDE_HELLO_HEAD ? TIDE_HELLO_HEAD : tide_hello_size(&sock->hello);
}

/* Never reads past the end of a message, since what follows the last one is the channel's. */
static void receive(struct tide_cm_sock *sock)
{
	bool hello = sock->state == TIDE_CM_SOCK_AWAITS_HELLO;
	uint8_t *msg = sock->cipher ? sock->encrypted_msg : (uint8_t *) &sock->msg;
	uint8_t *message = hello ? (uint8_t *) &sock->hello : msg;
	ssize_t got;

	assert(sock->progress && sock->state != TIDE_CM_SOCK_CONNECTING);
	do {
		got = tide_socket_receive(sock->socket, message + sock->have,
					  expected_size(sock) - sock->have, sock->theirs.fds);
		if (got < 0 || (got && sock->state == TIDE_CM_SOCK_AWAITS_PATH)) {
			sock->ops->failed(sock, got < 0 ? (int) -got : EPROTO);
			return;
		}
		sock->have += (size_t) got;
		if (hello && sock->have >= sizeof(struct tide_preamble) &&
		    tide_preamble_check(&sock->hello.preamble)) {
			reject(sock, tide_preamble_check(&sock->hello.preamble));
			return;
		}
	} while (got && sock->have < expected_size(sock));
	if (!got)
		return;
	sock->have = 0;
	if (hello)
		take_hello(sock);
	else
		take_msg(sock);
}

static int begin(struct tide_cm_sock *sock)
{
	struct tide_addr ours, theirs;
	int ret = sock->unix_socket ? 0 : tide_socket_ends(sock->socket, &ours, &theirs);

	if (ret)
		return ret;
	if (!sock->unix_socket) {
		/* A dial to a free local port can connect to itself, and keep the port taken. */
		if (tide_addr_equal(&ours, &theirs))
			return -ECONNREFUSED;
		if (!sock->dialled)
			sock->remote = theirs;
	}
	sock->same_host = sock->unix_socket || tide_addr_same_ip(&ours, &theirs) ||
			  tide_socket_is_local(&theirs);
	sock->state = TIDE_CM_SOCK_AWAITS_HELLO;
	if (sock->dialled)
		send_hello(sock, &sock->transcript);
	return tide_reactor_watch(&sock->progress->control, &sock->watch, sock->socket, EPOLLIN);
}

static void ready(struct tide_watch *watch, uint32_t events)
{
	struct tide_cm_sock *sock = tide_container(watch, struct tide_cm_sock, watch);
	int ret;

	(void) events;
	if (sock->state != TIDE_CM_SOCK_CONNECTING) {
		receive(sock);
		return;
	}
	ret = tide_socket_error(sock->socket);
	if (!ret)
		ret = begin(sock);
	if (ret)
		sock->ops->failed(sock, -ret);
}

void tide_cm_sock_poll(struct tide_cm_sock *sock)
{
	receive(sock);
}

struct tide_cm_sock *tide_cm_sock_start(struct tide_progress *progress,
					const struct tide_identity *identity, int socket,
					bool unix_socket, const struct tide_addr *dialled)
{
	const struct tide_key *key =
		dialled && identity->keyring.keys
			? tide_keyring_find(&identity->keyring, dialled->auth_key)
			: &identity->key;
	struct tide_cm_sock *sock = key ? malloc(sizeof(*sock)) : NULL;
	int ret;

	if (!sock) {
		tide_fd_close(&socket);
		return NULL;
	}
	*sock = (struct tide_cm_sock){
		.progress = progress,
		.identity = identity,
		.dialled = dialled,
		.unix_socket = unix_socket,
		.confined = tide_identity_is_confined(identity),
		.remote = dialled ? *dialled : (struct tide_addr){.family = 0},
		.socket = socket,
		.watch.ready = ready,
		.transcript = {.key = *key},
		.theirs.fds = {-1, -1},
	};
	tide_list_init(&sock->member);
	tide_timer_init(&sock->offer.timer, send_offer);
	if (dialled && !unix_socket)
		ret = tide_reactor_watch(&progress->control, &sock->watch, socket, EPOLLOUT);
	else
		ret = begin(sock);
	if (!ret)
		return sock;
	tide_cm_sock_end(sock);
	return NULL;
}

void tide_cm_sock_park(struct tide_cm_sock *sock)
{
	if (sock->progress) {
		tide_reactor_forget(&sock->progress->control, &sock->watch);
		tide_progress_set_timer(sock->progress, &sock->offer.timer, TIDE_NEVER);
	}
	tide_path_abandon(&sock->path);
	sock->progress = NULL;
	sock->identity = NULL;
}

int tide_cm_sock_unpark(struct tide_cm_sock *sock, struct tide_progress *progress,
			const struct tide_identity *identity)
{
	assert(!sock->progress && !sock->dialled);
	sock->identity = identity;
	sock->progress = progress;
	if (must_encrypt(sock) && !sock->cipher) {
		tide_alert("cannot accept a request: FI_TIDE_ENCRYPT was off when its passive "
			   "endpoint was opened");
		return -FI_EINVAL;
	}
	return tide_reactor_watch(&progress->control, &sock->watch, sock->socket, EPOLLIN);
}

void tide_cm_sock_close_theirs(struct tide_cm_sock *sock)
{
	for (size_t i = 0; i < tide_count(sock->theirs.fds); i++)
		tide_fd_close(&sock->theirs.fds[i]);
}

void tide_cm_sock_end(struct tide_cm_sock *sock)
{
	tide_cm_sock_park(sock);
	tide_list_unlink(&sock->member);
	tide_fd_close(&sock->socket);
	tide_cm_sock_close_theirs(sock);
	tide_cipher_destroy(sock->cipher);
	explicit_bzero(&sock->share, sizeof(sock->share));
	explicit_bzero(&sock->transcript, sizeof(sock->transcript));
	free(sock);
}

/* The address in a dialler's hello is believed only if the identity listens there. */
static bool listens_at(const struct tide_identity *identity, const struct tide_addr *addr)
{
	if (addr->family != identity->bound.family || addr->port != identity->bound.port ||
	    tide_addr_is_wildcard(addr))
		return false;
	for (size_t i = 0; i < identity->address_count; i++) {
		if (tide_addr_equal(addr, &identity->addresses[i]))
			return true;
	}
	return tide_addr_is_wildcard(&identity->bound) && tide_socket_is_local(addr);
}

struct tide_addr tide_cm_sock_our_addr(const struct tide_cm_sock *sock)
{
	struct tide_addr ours = sock->hello.dialled, theirs;
	bool known = sock->unix_socket ? listens_at(sock->identity, &ours)
				       : !tide_socket_ends(sock->socket, &ours, &theirs);

	assert(!sock->dialled);
	return known ? ours : sock->identity->addresses[0];
}

unsigned tide_cm_sock_transports(const struct tide_cm_sock *sock)
{
	unsigned local = tide_transports_with(TIDE_IS_LOCAL);

	return sock->identity->transports & sock->hello.transports &
	       (sock->unix_socket ? local : ~local);
}

static void path_is_known(struct tide_path_waiter *waiter, bool connected)
{
	struct tide_cm_sock *sock = tide_container(waiter, struct tide_cm_sock, path.waiter);

	sock->state = TIDE_CM_SOCK_AWAITS_MSG;
	if (connected || tide_path_fall_back(&sock->path))
		sock->ops->joined(sock);
	else
		sock->ops->failed(sock, EHOSTUNREACH);
}

int tide_cm_sock_offer(struct tide_cm_sock *sock, struct tide_iface *iface,
		       enum tide_transport transport)
{
	const struct tide_identity *identity = sock->identity;
	const struct tide_offer offer = {
		.iface = iface,
		.socket = sock->socket,
		.dialler = sock->dialled,
		.encrypted = sock->cipher,
		.confined = sock->confined,
		.tos = identity->tos,
	};
	int ret = 0;

	assert(sock->state == TIDE_CM_SOCK_AWAITS_MSG);
	sock->path.waiter = (struct tide_path_waiter){
		.done = path_is_known,
		.timeout_ms =
			(uint32_t) tide_min(JOIN_TIMEOUT_MS, identity->link.connect_timeout_ms / 4),
	};
	if (identity->tos && !sock->unix_socket)
		ret = tide_socket_set_tos(sock->socket, sock->remote.family, identity->tos);
	return ret ? ret
		   : tide_path_offer(&sock->path, transport, tide_cm_sock_transports(sock), &offer,
				     &sock->ours);
}

bool tide_cm_sock_agree(struct tide_cm_sock *sock)
{
	return sock->msg.transport == sock->path.transport ||
	       (sock->msg.transport == sock->path.fallback && tide_path_fall_back(&sock->path));
}

int tide_cm_sock_join(struct tide_cm_sock *sock)
{
	int ret;

	if (sock->dialled && !tide_cm_sock_agree(sock))
		return -EINVAL;
	ret = tide_path_join(&sock->path, &sock->theirs);
	if (ret == -EINPROGRESS)
		sock->state = TIDE_CM_SOCK_AWAITS_PATH;
	return ret;
}

void tide_cm_sock_send(struct tide_cm_sock *sock, struct tide_cm_msg *msg)
{
	bool offers = has_path_half(msg);
	uint8_t encrypted[sizeof(sock->encrypted_msg)];

	sock->sent_ms = tide_boot_ms();
	msg->transport = (uint8_t) sock->path.transport;
	if (offers)
		memcpy(msg->path_info, sock->ours.info, sizeof(msg->path_info));
	tide_cm_msg_seal(&sock->transcript, msg);
	if (sock->cipher) {
		tide_cipher_encrypt(sock->cipher, encrypted, msg, sizeof(*msg));
		send_message(sock, encrypted, sizeof(encrypted));
		return;
	}
	if (!offers || sock->ours.fds[0] < 0) {
		send_message(sock, msg, sizeof(*msg));
		return;
	}
	sock->offer.msg = *msg;
	sock->offer.since = tide_progress_now(sock->progress);
	send_offer(&sock->offer.timer);
}

void tide_cm_sock_turn_down(struct tide_cm_sock *sock, enum tide_cm_msg_type type, const void *data,
			    size_t size)
{
	struct tide_cm_msg msg = {.type = (uint8_t) type, .data_size = (uint32_t) size};

	assert((type == TIDE_CM_MSG_DEFER || type == TIDE_CM_MSG_REFUSE) &&
	       size <= sizeof(msg.data));
	tide_copy(msg.data, data, size);
	tide_cm_sock_send(sock, &msg);
	tide_cm_sock_end(sock);
}

int tide_cm_sock_take_socket(struct tide_cm_sock *sock)
{
	int socket = sock->socket;

	tide_reactor_forget(&sock->progress->control, &sock->watch);
	sock->socket = -1;
	return socket;
}

struct tide_cipher *tide_cm_sock_take_cipher(struct tide_cm_sock *sock)
{
	struct tide_cipher *cipher = sock->cipher;

	sock->cipher = NULL;
	return cipher;
}
