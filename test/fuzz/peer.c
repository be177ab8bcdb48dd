#include "fuzz/peer.h"

#include <unistd.h>

#include "fuzz/host.h"
#include "fuzz/ring.h"
#include "link/credit.h"
#include "link/handshake.h"
#include "proto/core/mr.h"
#include "transport/frame.h"
#include "transport/socket.h"
#include "transport/table.h"
#include "util/process.h"

#define INCARNATION 0x80
#define PAYLOAD_MAX (2 * TIDE_FRAME_PAYLOAD_MAX + 1)
#define IDS 4
#define ELEMENT_MAX 32

/* One socket. The endpoint's hello and cm_msgs come first, and the epoch's stream after them. */
struct sock {
	int socket;
	bool ours;		  /* we dialled it */
	bool local;		  /* it is a Unix socket, so frames go through the ring */
	int fds[TIDE_SOCKET_FDS]; /* of the endpoint's ring and bell */
	struct ring ring;
	size_t heard;
	struct {
		uint8_t hello[TIDE_HELLO_HEAD + sizeof(struct tide_addr)]; /* it has one address */
		struct tide_cm_msg msgs[2];
	} handshake;
};

static struct {
	struct scenario scenario;
	struct sock socks[2];
	struct sock *sock; /* the one that we speak on */
	uint64_t epoch;
	uint64_t received;
	uint32_t sequence;
	uint32_t credit;
	uint64_t offsets[2][IDS]; /* where the data of each request, and of each read response, goes
				     on */
	bool hasty;		  /* frames pile up, with no progress between them */
	bool deaf;		  /* the endpoint's output piles up */
	size_t hold_back;	  /* of the next message */
	const uint8_t *unsent;
	size_t unsent_size;
} peer;

static uint8_t output[sizeof(struct tide_frame) + PAYLOAD_MAX];

static void replace_sock(struct sock *sock, int socket, bool local)
{
	if (sock->socket >= 0)
		close(sock->socket);
	for (size_t i = 0; i < tide_count(sock->fds); i++)
		tide_fd_close(&sock->fds[i]);
	ring_close(&sock->ring);
	sock->local = local;
	sock->socket = socket;
	sock->heard = 0;
	memset(&sock->handshake, 0, sizeof(sock->handshake));
}

void peer_start(const struct scenario *scenario)
{
	memset(&peer, 0, sizeof(peer));
	memset(output, 0, sizeof(struct tide_frame) + sizeof(struct tide_cm_msg));
	peer.scenario = *scenario;
	peer.socks[0] = (struct sock){.socket = -1, .fds = {-1, -1}, .ours = true};
	peer.socks[1] = (struct sock){.socket = -1, .fds = {-1, -1}};
	peer.sock = &peer.socks[0];
}

void peer_stop(void)
{
	for (size_t i = 0; i < tide_count(peer.socks); i++)
		replace_sock(&peer.socks[i], -1, false);
}

/* Reads up to the end of the handshake, with the descriptors that come along. */
static void read_handshake(struct sock *sock, size_t expected)
{
	while (sock->heard < expected) {
		ssize_t got = tide_socket_receive(sock->socket,
						  (uint8_t *) &sock->handshake + sock->heard,
						  expected - sock->heard, sock->fds);

		if (got <= 0)
			return;
		sock->heard += (size_t) got;
	}
}

static void listen_on(struct sock *sock)
{
	static uint8_t scratch[256 * TIDE_KIB];
	size_t expected = sizeof(sock->handshake) - (sock->ours ? sizeof(struct tide_cm_msg) : 0);
	ssize_t got;

	if (sock->socket < 0)
		return;
	read_handshake(sock, expected);
	if (sock->heard < expected)
		return;
	ring_join(&sock->ring, sock->handshake.msgs[0].path_info, sock->fds, sock->socket);
	if (peer.deaf)
		return;
	ring_drain(&sock->ring);
	got = read(sock->socket, scratch, sizeof(scratch));
	if (got > 0 && !sock->local)
		peer.received += (size_t) got;
}

void peer_wait(uint64_t elapsed_ms)
{
	bool local;
	int socket;

	host_run(elapsed_ms);
	socket = host_accept(&local);
	if (socket >= 0)
		replace_sock(&peer.socks[1], socket, local);
	for (size_t i = 0; i < tide_count(peer.socks); i++)
		listen_on(&peer.socks[i]);
}

static void send_unsent(size_t size)
{
	while (size && peer.sock->socket >= 0) {
		ssize_t sent = send(peer.sock->socket, peer.unsent, size, MSG_NOSIGNAL);

		if (sent <= 0)
			break;
		peer.unsent += sent;
		peer.unsent_size -= (size_t) sent;
		size -= (size_t) sent;
		if (size || !peer.hasty)
			peer_wait(0);
	}
}

/* The buffer for the next message, once the last is out of it. */
static uint8_t *begin_message(void)
{
	send_unsent(peer.unsent_size);
	peer.unsent_size = 0;
	return output;
}

/* Whatever is held back goes with the next message, so anything can happen in the middle of one. */
static void end_message(size_t size)
{
	peer.unsent = output;
	peer.unsent_size = size;
	send_unsent(size - tide_min(size, peer.hold_back));
	peer.hold_back = 0;
}

static void send_damaged(const void *message, size_t size, struct input *input)
{
	take_damage(input, memcpy(begin_message(), message, size), size);
	end_message(size);
	if (peer.hasty)
		peer_wait(0);
}

static void dial(void)
{
	peer.sock = &peer.socks[0];
	replace_sock(peer.sock, host_dial(peer.scenario.shm), peer.scenario.shm);
	peer_wait(0);
}

static void send_hello(struct input *input)
{
	struct tide_hello hello = {
		.flags = (peer.sock->ours ? TIDE_HELLO_DIALLER : 0) |
			 (peer.scenario.connected ? TIDE_HELLO_CONNECTED : 0),
		.transports = 1 << TIDE_TCP | (peer.sock->local ? 1 << TIDE_SHM : 0),
		.address_count = 1 + take_byte(input) % 3U,
		.incarnation = INCARNATION + take_byte(input) % 3U * INCARNATION,
		.addresses = {peer_address, peer_address, peer_address},
	};

	hello.addresses[1].port++;
	hello.addresses[2].ip[3]++;
	tide_hello_seal(&(struct tide_transcript){0}, &hello);
	send_damaged(&hello, tide_hello_size(&hello), input);
}

static void enter_epoch(uint64_t epoch)
{
	if (epoch == peer.epoch)
		return;
	peer.epoch = epoch;
	peer.received = peer.sequence = peer.credit = 0;
}

/* An OPEN or an ACCEPT on a Unix socket, which passes the descriptors of a ring and a bell. */
static void send_with_ring(struct tide_cm_msg *message, struct input *input)
{
	struct sock *sock = peer.sock;
	uint8_t choice = take_byte(input);
	int fds[TIDE_SOCKET_FDS];

	begin_message();
	ring_open(&sock->ring, message->path_info, input);
	/* Now and then they are swapped, or one is not memory at all, or both are missing. */
	fds[0] = choice == 0xff ? sock->socket : sock->ring.fds[choice == 0xfe];
	fds[1] = sock->ring.fds[choice != 0xfe];
	take_damage(input, message, sizeof(*message));
	tide_socket_send(sock->socket, message, sizeof(*message), choice == 0xfd ? NULL : fds);
	peer_wait(0);
}

static void send_cm_msg(enum tide_cm_msg_type type, bool resume, struct input *input)
{
	uint64_t their_epoch = peer.sock->handshake.msgs[0].epoch;
	struct tide_cm_msg message = {
		.type = (uint8_t) type,
		.transport = peer.sock->local ? TIDE_SHM : TIDE_TCP,
		.window = TIDE_CREDIT_WINDOW_MIN,
	};

	if (type == TIDE_CM_MSG_ACCEPT)
		enter_epoch(their_epoch ? their_epoch : peer.epoch + 1);
	else if (type == TIDE_CM_MSG_CONFIRM)
		enter_epoch(their_epoch);
	message.epoch = type != TIDE_CM_MSG_OPEN || resume ? peer.epoch : 0;
	message.received = peer.received;
	if (peer.scenario.connected)
		message.data_size = take_byte(input) * 2U; /* half of these are too long */
	if (peer.sock->local && type <= TIDE_CM_MSG_ACCEPT)
		send_with_ring(&message, input);
	else
		send_damaged(&message, sizeof(message), input);
}

static void request(bool resume, struct input *input)
{
	dial();
	send_hello(input);
	send_cm_msg(TIDE_CM_MSG_OPEN, resume, input);
}

/* What is held back of a frame is kept for the new path, as in a real resume. */
static void shake_hands(bool ours, bool resume, struct input *input)
{
	static uint8_t tail[sizeof(output)];
	size_t tail_size = resume ? peer.unsent_size : 0;

	if (tail_size)
		memmove(tail, peer.unsent, tail_size);
	peer.unsent_size = 0;
	if (ours) {
		request(resume, input);
		send_cm_msg(TIDE_CM_MSG_CONFIRM, resume, input);
	} else {
		peer.sock = &peer.socks[1];
		peer_wait(0);
		send_hello(input);
		send_cm_msg(TIDE_CM_MSG_ACCEPT, resume, input);
	}
	if (tail_size) {
		peer.unsent = memcpy(begin_message(), tail, tail_size);
		peer.unsent_size = tail_size;
	}
}

void peer_request(struct input *input)
{
	peer.unsent_size = 0; /* It was meant for the last socket. */
	request(false, input);
}

void peer_confirm(void)
{
	peer_wait(0);
	send_cm_msg(TIDE_CM_MSG_CONFIRM, false, &(struct input){0});
}

void peer_accept(void)
{
	shake_hands(false, false, &(struct input){0});
}

void peer_refuse(struct input *input)
{
	peer.sock = &peer.socks[1];
	peer_wait(0);
	send_hello(input);
	send_cm_msg(TIDE_CM_MSG_REFUSE, false, input);
}

/* Writes the spans of a request for remote memory. Returns how many bytes they cover. */
static uint64_t write_spans(struct tide_frame *frame, uint8_t *payload, struct input *input)
{
	static const uint8_t counts[] = {1, 1, 0, 2, 2, 0, TIDE_IOV_MAX, TIDE_IOV_MAX + 1};
	union tide_rma_form form = {.rma_iov_count = counts[take_byte(input) % tide_count(counts)]};
	bool atomic = frame->type == TIDE_FRAME_ATOMIC;
	uint64_t covered = 0;

	if (atomic) {
		form.kind = take_byte(input) % 4;
		form.op = take_byte(input) % 20;
		form.datatype = take_byte(input) % 18;
	}
	if (!form.rma_iov_count) {
		struct tide_rma_start start = {.key = take_byte(input) % 4};

		start.address = take_number(input);
		covered = form.size = (uint32_t) take_number(input);
		memcpy(payload, &start, sizeof(start));
		frame->length += sizeof(start);
	}
	frame->tag = form.tag;
	for (size_t i = 0; i < form.rma_iov_count; i++) {
		uint8_t choice = take_byte(input);
		struct tide_rma_iov span = {.key = choice % 4};

		span.address = take_number(input);
		span.size = take_number(input) * (atomic && choice & 0xc ? ELEMENT_MAX : 1);
		memcpy(payload + frame->length, &span, sizeof(span));
		frame->length += sizeof(span);
		covered += span.size;
	}
	return covered;
}

/* Writes what comes first in the payload, and returns how many bytes are to follow it. */
static uint64_t write_prefix(struct tide_frame *frame, uint8_t *payload, struct input *input)
{
	uint64_t size;

	if (frame->type >= TIDE_FRAME_WRITE && frame->type <= TIDE_FRAME_ATOMIC) {
		uint8_t copies = take_byte(input) % 4;

		size = write_spans(frame, payload, input);
		return copies < 3 ? copies * size : take_number(input);
	}
	if (frame->type == TIDE_FRAME_TAGGED)
		frame->tag = take_byte(input) % 4;
	if (frame->type <= TIDE_FRAME_TAGGED && frame->flags & TIDE_FRAME_RTS) {
		size = take_number(input);
		memcpy(payload, &size, sizeof(size));
		frame->length = sizeof(size);
	}
	return take_number(input);
}

static void note_offset(struct tide_frame *frame, uint32_t carried)
{
	uint32_t id = frame->id >> TIDE_FRAME_ID_SHIFT;
	uint64_t *request = &peer.offsets[0][id], *response = &peer.offsets[1][id];

	if (frame->type == TIDE_FRAME_DATA) {
		uint64_t *offset = frame->flags & TIDE_FRAME_READ_RESPONSE ? response : request;

		frame->data = *offset;
		*offset += carried;
	} else if (frame->type <= TIDE_FRAME_WRITE) {
		*request = carried;
	}
}

static struct tide_frame next_frame(uint8_t type)
{
	return (struct tide_frame){
		.position = (uint32_t) peer.received,
		.sequence = peer.sequence++,
		.type = type,
		.epoch = (uint8_t) peer.epoch,
		.credit = peer.credit,
	};
}

/* The payload is in the buffer from begin_message, after the room for the header. */
static void end_frame(struct tide_frame *frame, struct input *input)
{
	size_t length = frame->length;

	take_damage(input, frame, sizeof(*frame));
	if (!peer.sock->local) {
		memcpy(output, frame, sizeof(*frame));
		end_message(sizeof(*frame) + length);
		return;
	}
	if (!ring_write(&peer.sock->ring, frame, output + sizeof(*frame), length))
		peer.sequence--;
	if (!peer.hasty)
		peer_wait(0);
}

static void send_frame(struct input *input)
{
	uint8_t *bytes = begin_message();
	struct tide_frame frame = next_frame(take_byte(input) % TIDE_FRAME_TYPES);
	uint8_t id;
	uint64_t carried;

	frame.flags = take_byte(input);
	frame.context = frame.flags >= 0xf0;
	id = take_byte(input);
	frame.id = (uint32_t) id % IDS << TIDE_FRAME_ID_SHIFT |
		   (id >= 0xe0); /* the transmit context */
	frame.data = take_number(input);
	carried = write_prefix(&frame, bytes + sizeof(frame), input);
	carried = tide_min(carried, PAYLOAD_MAX - frame.length);
	note_offset(&frame, (uint32_t) carried);
	frame.length += (uint32_t) carried;
	end_frame(&frame, input);
}

/* Short messages of one kind that pile up, which a ring's reader takes as a batch. */
static void send_burst(struct input *input)
{
	uint8_t choice = take_byte(input), length = take_byte(input);
	bool hasty = peer.hasty;

	peer.hasty = true;
	for (unsigned i = 0; i < 1U << choice / 32; i++) {
		struct tide_frame frame;

		begin_message();
		frame = next_frame(choice & 1 ? TIDE_FRAME_MESSAGE : TIDE_FRAME_TAGGED);
		frame.flags = choice & 2 ? TIDE_FRAME_CQ_DATA : 0;
		frame.tag = choice & 1 ? 0 : choice / 4 % 4;
		frame.length = length;
		end_frame(&frame, &(struct input){0});
	}
	if (choice & 16)
		ring_scribble(&peer.sock->ring, input);
	peer.hasty = hasty;
	if (!hasty)
		peer_wait(0);
}

static void send_raw(struct input *input)
{
	uint8_t *bytes = begin_message();
	size_t size = tide_min(take_number(input), input->left);

	size = tide_min(size, sizeof(struct tide_cm_msg));
	for (size_t i = 0; i < size; i++)
		bytes[i] = take_byte(input);
	end_message(size);
}

enum {
	DIAL,
	HELLO,
	CM_MSG,
	SHAKE_HANDS,
	CHANGE_SOCK,
	HANG_UP,
	RAW,
	HOLD_BACK,
	GRANT_CREDIT,
	CHANGE_PACE,
	WAIT,
	REQUEST,
	BURST,
	SCRIBBLE
};

void peer_move(unsigned move, struct input *input)
{
	uint8_t choice =
		move == CM_MSG || move == SHAKE_HANDS || move == CHANGE_PACE ? take_byte(input) : 0;

	switch (move) {
	case DIAL:
		dial();
		break;
	case HELLO:
		send_hello(input);
		break;
	case CM_MSG:
		send_cm_msg(TIDE_CM_MSG_OPEN + choice / 2 % TIDE_CM_MSG_SENTINEL, choice & 1,
			    input);
		break;
	case SHAKE_HANDS:
		shake_hands(choice & 2, choice & 1, input);
		break;
	case CHANGE_SOCK:
		peer.sock = &peer.socks[peer.sock->ours];
		break;
	case HANG_UP:
		replace_sock(peer.sock, -1, false);
		peer_wait(0);
		break;
	case RAW:
		send_raw(input);
		break;
	case HOLD_BACK:
		peer.hold_back = take_number(input);
		break;
	case GRANT_CREDIT:
		peer.credit += (uint32_t) take_number(input);
		break;
	case CHANGE_PACE:
		peer.hasty = choice & 1;
		peer.deaf = choice & 2;
		break;
	case WAIT:
		peer_wait(take_number(input) % (4 * TIDE_FRAME_PAYLOAD_MAX));
		break;
	case REQUEST:
		request(false, input);
		break;
	case BURST:
		send_burst(input);
		break;
	case SCRIBBLE:
		ring_scribble(&peer.sock->ring, input);
		break;
	default:
		send_frame(input);
	}
}
