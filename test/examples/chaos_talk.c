#include "chaos_talk.h"

#include <inttypes.h>
#include <stdlib.h>

#define SMALL_WORDS 32
#define LARGE_WORDS 65536
#define MESSAGE_MAX (sizeof(struct message) + LARGE_WORDS * sizeof(uint64_t))

struct message {
	uint32_t badge;
	uint32_t life; /* the sender's */
	uint32_t lane;
	uint32_t words;
	uint64_t number;
	uint64_t body[];
};

struct tally tally;

struct dice dice_from(uint64_t seed)
{
	return (struct dice){{(uint16_t) (seed >> 32), (uint16_t) (seed >> 16), (uint16_t) seed}};
}

uint32_t roll(struct dice *dice, uint32_t sides)
{
	return (uint32_t) (erand48(dice->state) * sides);
}

static size_t size_of(const struct message *message)
{
	return sizeof(*message) + message->words * sizeof(uint64_t);
}

/* A body counts up from here, so that no part of one message can pass for part of another. */
static uint64_t first_word(const struct message *message)
{
	uint64_t identity = (uint64_t) message->badge << 44 ^ (uint64_t) message->life << 34 ^
			    (uint64_t) message->lane << 32 ^ message->number;

	return identity * 0x9e3779b97f4a7c15U;
}

static void transfer_init(struct transfer *transfer, struct talk *talk, bool is_send)
{
	*transfer = (struct transfer){talk, malloc(MESSAGE_MAX), is_send, false, 0};
	if (!transfer->message)
		die("out of memory");
}

void talk_init(struct talk *talk, struct node *node, uint64_t seed)
{
	*talk = (struct talk){.node = node, .dice = dice_from(seed), .removed = true};
	for (struct lane *lane = talk->lanes; lane < talk->lanes + LANES; lane++) {
		transfer_init(&lane->send, talk, true);
		transfer_init(&lane->receive, talk, false);
	}
}

void talk_free(struct talk *talk)
{
	for (struct lane *lane = talk->lanes; lane < talk->lanes + LANES; lane++) {
		free(lane->send.message);
		free(lane->receive.message);
	}
}

void talk_begin(struct talk *talk, const struct sockaddr_in *peer, uint32_t badge, uint32_t life)
{
	talk->peer = node_insert(talk->node, peer);
	talk->badge = badge;
	talk->own_life = life;
	talk->peer_life = talk->heard_life = 1;
	talk->heard = 0;
	talk->removed = false;
	for (struct lane *lane = talk->lanes; lane < talk->lanes + LANES; lane++)
		lane->sent = lane->expected = lane->life = 0;
}

void talk_end(struct talk *talk)
{
	MUST(fi_av_remove(talk->node->av, &talk->peer, 1, 0));
	talk->removed = true;
	talk_collect(talk->node);
	for (const struct lane *lane = talk->lanes; lane < talk->lanes + LANES; lane++)
		if (lane->send.pending || lane->receive.pending)
			die("badge %u: an operation outlived its peer's removal", talk->badge);
}

static void note_posted(struct transfer *transfer)
{
	transfer->pending = true;
	transfer->peer_life = transfer->talk->heard_life;
	tally.posted++;
}

static void post_send(struct talk *talk, uint32_t tag)
{
	struct lane *lane = &talk->lanes[tag];
	struct message *message = lane->send.message;
	uint32_t words = roll(&talk->dice, roll(&talk->dice, 16) ? SMALL_WORDS : LARGE_WORDS);
	/* Waiting for a match now and then keeps a sender from running far ahead. */
	uint64_t level = roll(&talk->dice, 3) ? 0 : FI_MATCH_COMPLETE;
	struct iovec iov = {.iov_base = message};
	struct fi_msg_tagged send = {.msg_iov = &iov,
				     .iov_count = 1,
				     .addr = talk->peer,
				     .tag = tag,
				     .context = &lane->send};
	uint64_t first;

	*message = (struct message){talk->badge, talk->own_life, tag, words, lane->sent++};
	first = first_word(message);
	for (uint32_t i = 0; i < words; i++)
		message->body[i] = first + i;
	iov.iov_len = size_of(message);
	MUST(fi_tsendmsg(talk->node->ep, &send, FI_COMPLETION | level));
	note_posted(&lane->send);
}

void talk_post(struct talk *talk)
{
	for (uint32_t tag = 0; tag < LANES && !talk->removed; tag++) {
		struct transfer *receive = &talk->lanes[tag].receive;

		if (!talk->lanes[tag].send.pending && roll(&talk->dice, 2))
			post_send(talk, tag);
		/* By dawdling, some messages come before their receives and some after. */
		if (!receive->pending && roll(&talk->dice, 2)) {
			MUST(fi_trecv(talk->node->ep, receive->message, MESSAGE_MAX, NULL,
				      talk->peer, tag, 0, receive));
			note_posted(receive);
		}
	}
}

static void check_content(const struct message *message, size_t size)
{
	uint64_t first = first_word(message);

	if (size < sizeof(*message) || size != size_of(message))
		die("badge %u: a message has the wrong length, %zu", message->badge, size);
	for (uint32_t i = 0; i < message->words; i++)
		if (message->body[i] != first + i)
			die("badge %u: word %u of %u is corrupt", message->badge, i,
			    message->words);
}

static void check_message(const struct transfer *receive, size_t size)
{
	const struct message *message = receive->message;
	struct talk *talk = receive->talk;
	struct lane *lane = &talk->lanes[message->lane % LANES];

	check_content(message, size);
	if (message->badge != talk->badge || receive != &lane->receive)
		die("badge %u: misdelivered a message of badge %u, lane %u", talk->badge,
		    message->badge, message->lane);
	if (message->life < talk->heard_life)
		die("badge %u: a message from life %u came after one from life %u", talk->badge,
		    message->life, talk->heard_life);

	/* A restarted worker's own streams start afresh; it joins the server's in the middle. */
	if (message->life != lane->life)
		lane->expected = talk->own_life > 1 ? message->number : 0;
	if (message->number != lane->expected)
		die("badge %u: message %" PRIu64 " came in place of %" PRIu64, talk->badge,
		    message->number, lane->expected);

	lane->expected++;
	talk->heard = message->life == talk->heard_life ? talk->heard + 1 : 1;
	talk->heard_life = lane->life = message->life;
	tally.received++;
	tally.bytes += size;
}

static void check_error(const struct transfer *transfer, int error)
{
	const struct talk *talk = transfer->talk;
	/* A worker cannot tell when it has been removed. */
	bool may_reset = talk->is_worker || transfer->peer_life < talk->peer_life;

	if (error == FI_ECANCELED && talk->removed)
		tally.cancelled++;
	else if (error == FI_ECONNRESET && may_reset)
		tally.reset++;
	else
		die("badge %u: a %s failed without cause: %s", talk->badge,
		    transfer->is_send ? "send" : "receive", fi_strerror(error));
}

void talk_collect(struct node *node)
{
	struct fi_cq_err_entry completion;

	while (node_poll(node, &completion)) {
		struct transfer *transfer = completion.op_context;

		if (!transfer->pending)
			die("badge %u: an operation completed twice", transfer->talk->badge);
		transfer->pending = false;
		if (completion.err)
			check_error(transfer, completion.err);
		else if (!transfer->is_send)
			check_message(transfer, completion.len);
	}
}
