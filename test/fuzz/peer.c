#include "fuzz/peer.h"

#include <unistd.h>

#include "fuzz/host.h"
#include "link/credit.h"
#include "link/handshake.h"
#include "proto/core/mr.h"
#include "transport/frame.h"
#include "transport/table.h"

#define INCARNATION 0x80
#define PAYLOAD_MAX (2 * TIDE_FRAME_PAYLOAD_MAX + 1)
#define IDS 4
#define ELEMENT_MAX 32

/* One socket. The endpoint's greeting and steps come first, and the epoch's stream after them. */
struct line {
	int socket;
	bool ours; /* we dialled it */
	size_t heard;
	struct {
		uint8_t hello[TIDE_HELLO_HEAD + sizeof(struct tide_addr)]; /* it has one address */
		struct tide_cm_msg steps[2];
	} handshake;
};

static struct {
	struct line lines[2];
	struct line *line; /* the one that we speak on */
	uint64_t epoch;
	uint64_t received;
	uint32_t sequence;
	uint32_t credit;
	uint64_t offsets[2][IDS]; /* where the data of each request, and of each reply, goes on */
	bool hasty;		  /* frames pile up, with no progress between them */
	bool deaf;		  /* the endpoint's output piles up */
	size_t hold_back;	  /* of the next message */
	const uint8_t *unsent;
	size_t unsent_size;
} peer;

static uint8_t output[sizeof(struct tide_frame) + PAYLOAD_MAX];

static void replace_line(struct line *line, int socket)
{
	if (line->socket >= 0)
		close(line->socket);
	line->socket = socket;
	line->heard = 0;
	memset(&line->handshake, 0, sizeof(line->handshake));
}

void peer_start(void)
{
	memset(&peer, 0, sizeof(peer));
	memset(output, 0, sizeof(struct tide_frame) + sizeof(struct tide_cm_msg));
	peer.lines[0] = (struct line){.socket = -1, .ours = true};
	peer.lines[1] = (struct line){.socket = -1};
	peer.line = &peer.lines[0];
}

void peer_stop(void)
{
	for (size_t i = 0; i < tide_count(peer.lines); i++)
		replace_line(&peer.lines[i], -1);
}

static void listen_on(struct line *line)
{
	static uint8_t scratch[256 * TIDE_KIB];
	size_t expected = sizeof(line->handshake) - (line->ours ? sizeof(struct tide_cm_msg) : 0);
	ssize_t got;
	size_t noted;

	if (line->socket < 0 || (peer.deaf && line->heard == expected))
		return;
	got = read(line->socket, scratch, sizeof(scratch));
	if (got <= 0)
		return;
	noted = tide_min((size_t) got, expected - line->heard);
	memcpy((uint8_t *) &line->handshake + line->heard, scratch, noted);
	line->heard += noted;
	peer.received += (size_t) got - noted;
}

void peer_wait(uint64_t elapsed_ms)
{
	int socket;

	host_run(elapsed_ms);
	socket = host_take_call();
	if (socket >= 0)
		replace_line(&peer.lines[1], socket);
	for (size_t i = 0; i < tide_count(peer.lines); i++)
		listen_on(&peer.lines[i]);
}

static void send_unsent(size_t size)
{
	while (size && peer.line->socket >= 0) {
		ssize_t sent = send(peer.line->socket, peer.unsent, size, MSG_NOSIGNAL);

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

static void call(void)
{
	peer.line = &peer.lines[0];
	replace_line(peer.line, host_call());
	peer_wait(0);
}

static void greet(struct input *input)
{
	struct tide_hello hello = {
		.flags = peer.line->ours ? TIDE_HELLO_DIALLER : 0,
		.transports = 1 << TIDE_TCP,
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

static void step(enum tide_cm_msg_type type, bool resume, struct input *input)
{
	uint64_t their_epoch = peer.line->handshake.steps[0].epoch;
	struct tide_cm_msg message = {
		.type = (uint8_t) type, .transport = TIDE_TCP, .window = TIDE_CREDIT_WINDOW_MIN};

	if (type == TIDE_CM_MSG_ACCEPT)
		enter_epoch(their_epoch ? their_epoch : peer.epoch + 1);
	else if (type == TIDE_CM_MSG_CONFIRM)
		enter_epoch(their_epoch);
	message.epoch = type != TIDE_CM_MSG_OPEN || resume ? peer.epoch : 0;
	message.received = peer.received;
	send_damaged(&message, sizeof(message), input);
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
		call();
		greet(input);
		step(TIDE_CM_MSG_OPEN, resume, input);
		step(TIDE_CM_MSG_CONFIRM, resume, input);
	} else {
		peer.line = &peer.lines[1];
		peer_wait(0);
		greet(input);
		step(TIDE_CM_MSG_ACCEPT, resume, input);
	}
	if (tail_size) {
		peer.unsent = memcpy(begin_message(), tail, tail_size);
		peer.unsent_size = tail_size;
	}
}

void peer_link(bool resume)
{
	shake_hands(true, resume, &(struct input){0});
}

/* Writes the spans of a request for remote memory. Returns how many bytes they cover. */
static uint64_t write_spans(struct tide_frame *frame, uint8_t *payload, struct input *input)
{
	static const uint8_t counts[] = {1, 1, 1, 2, 2, 0, TIDE_IOV_MAX, TIDE_IOV_MAX + 1};
	union tide_rma_form form = {.rma_iov_count = counts[take_byte(input) % tide_count(counts)]};
	bool atomic = frame->type == TIDE_FRAME_ATOMIC;
	uint64_t covered = 0;

	if (atomic) {
		form.kind = take_byte(input) % 4;
		form.op = take_byte(input) % 20;
		form.datatype = take_byte(input) % 18;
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
	uint64_t *request = &peer.offsets[0][frame->id], *reply = &peer.offsets[1][frame->id];

	if (frame->type == TIDE_FRAME_DATA) {
		uint64_t *offset = frame->flags & TIDE_FRAME_READ_RESPONSE ? reply : request;

		frame->data = *offset;
		*offset += carried;
	} else if (frame->type <= TIDE_FRAME_WRITE) {
		*request = carried;
	}
}

static void send_frame(struct input *input)
{
	uint8_t *bytes = begin_message();
	struct tide_frame frame = {
		.position = (uint32_t) peer.received,
		.sequence = peer.sequence++,
		.type = take_byte(input) % TIDE_FRAME_TYPES,
		.epoch = (uint8_t) peer.epoch,
		.credit = peer.credit,
	};
	uint64_t carried;
	size_t length;

	frame.flags = take_byte(input);
	frame.context = frame.flags >= 0xf0;
	frame.id = take_byte(input) % IDS;
	frame.data = take_number(input);
	carried = write_prefix(&frame, bytes + sizeof(frame), input);
	carried = tide_min(carried, PAYLOAD_MAX - frame.length);
	note_offset(&frame, (uint32_t) carried);
	length = frame.length += (uint32_t) carried;
	take_damage(input, &frame, sizeof(frame));
	memcpy(bytes, &frame, sizeof(frame));
	end_message(sizeof(frame) + length);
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
	CALL,
	GREET,
	STEP,
	SHAKE_HANDS,
	CHANGE_LINE,
	HANG_UP,
	RAW,
	HOLD_BACK,
	GRANT_CREDIT,
	CHANGE_PACE,
	WAIT
};

void peer_move(unsigned move, struct input *input)
{
	uint8_t choice =
		move == STEP || move == SHAKE_HANDS || move == CHANGE_PACE ? take_byte(input) : 0;

	switch (move) {
	case CALL:
		call();
		break;
	case GREET:
		greet(input);
		break;
	case STEP:
		step(TIDE_CM_MSG_OPEN + choice / 2 % TIDE_CM_MSG_CONFIRM, choice & 1, input);
		break;
	case SHAKE_HANDS:
		shake_hands(choice & 2, choice & 1, input);
		break;
	case CHANGE_LINE:
		peer.line = &peer.lines[peer.line->ours];
		break;
	case HANG_UP:
		replace_line(peer.line, -1);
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
	default:
		send_frame(input);
	}
}
