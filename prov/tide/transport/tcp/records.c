#include "transport/tcp/records.h"

#include <assert.h>
#include <errno.h>
#include <sys/socket.h>

#include "transport/socket.h"
#include "util/log.h"

#define HEADER_SIZE sizeof(uint32_t)
#define WIRE_SIZE(size) (HEADER_SIZE + (size) + TIDE_CIPHER_TAG_SIZE)

/* The buffers come last, so that a link with only short messages touches few pages. */
struct tide_records {
	int socket;
	struct tide_cipher *cipher;

	size_t out_size; /* of the plain text of the record in `out`; 0 if there is none */
	size_t out_sent; /* bytes on the wire */

	const uint8_t *plain; /* in `in`: checked and decrypted, and not yet read */
	size_t plain_size;
	size_t in_start, in_end; /* the part of `in` that is still encrypted */
	int in_error;		 /* once it is set, nothing more is decrypted */
	bool in_error_told;

	uint8_t out[WIRE_SIZE(TIDE_RECORD_MAX)];
	uint8_t in[WIRE_SIZE(TIDE_RECORD_MAX) + HEADER_SIZE];
};

/* A place in a chain of segments. */
struct cursor {
	const struct tide_segment *segment;
	size_t offset;
};

struct tide_records *tide_records_create(void)
{
	struct tide_records *records = malloc(sizeof(*records));

	if (records)
		memset(records, 0, offsetof(struct tide_records, out));
	return records;
}

void tide_records_start(struct tide_records *records, int socket, struct tide_cipher *cipher)
{
	assert(cipher && !records->cipher);
	records->socket = socket;
	records->cipher = cipher;
}

void tide_records_destroy(struct tide_records *records)
{
	if (records)
		tide_cipher_destroy(records->cipher);
	free(records);
}

/* How much of the chain the next record would take. */
static size_t next_size(struct cursor at)
{
	size_t size = 0;

	for (; at.segment && size < TIDE_RECORD_MAX; at = (struct cursor){at.segment->next, 0})
		size += at.segment->size - at.offset;
	return tide_min(size, TIDE_RECORD_MAX);
}

/* Moves on by `size` bytes, and copies them unless `to` is NULL. */
static struct cursor advance(struct cursor at, size_t size, uint8_t *to)
{
	for (size_t done = 0, part; done < size; done += part) {
		assert(at.segment);
		part = tide_min(size - done, at.segment->size - at.offset);
		if (to)
			tide_copy(to + done, at.segment->bytes + at.offset, part);
		at.offset += part;
		if (at.offset == at.segment->size)
			at = (struct cursor){at.segment->next, 0};
	}
	return at;
}

/* The size needs no protection of its own, since the tag depends on it. */
static void make_record(struct tide_records *records, struct cursor at, size_t size)
{
	uint8_t *body = records->out + HEADER_SIZE;
	const uint8_t *plain = at.segment->bytes + at.offset;
	uint32_t header = (uint32_t) size;

	if (size > at.segment->size - at.offset) {
		advance(at, size, body);
		plain = body;
	}
	memcpy(records->out, &header, sizeof(header));
	tide_cipher_encrypt(records->cipher, body, plain, size);
	records->out_size = size;
	records->out_sent = 0;
}

ssize_t tide_records_write(struct tide_records *records, const struct tide_segment *segment,
			   size_t offset, bool more_to_come)
{
	struct cursor at = {segment, offset};
	size_t written = 0;

	for (;;) {
		ssize_t sent;

		if (!records->out_size) {
			size_t size = next_size(at);

			if (!at.segment || !size ||
			    (more_to_come && written && size < TIDE_RECORD_MAX))
				return (ssize_t) written;
			make_record(records, at, size);
		}
		sent = tide_socket_moved(send(records->socket, records->out + records->out_sent,
					      WIRE_SIZE(records->out_size) - records->out_sent,
					      MSG_DONTWAIT | MSG_NOSIGNAL));
		if (sent < 0)
			return written ? (ssize_t) written : sent;
		records->out_sent += (size_t) sent;
		if (records->out_sent < WIRE_SIZE(records->out_size))
			return (ssize_t) written;
		at = advance(at, records->out_size, NULL);
		written += records->out_size;
		records->out_size = 0;
	}
}

bool tide_records_hold_output(const struct tide_records *records)
{
	return records->out_size;
}

static void refuse_record(struct tide_records *records)
{
	struct tide_addr ours, theirs;

	records->in_error = -EBADMSG;
	tide_alert("dropped an encrypted connection with %s: its data was altered on the way",
		   tide_socket_ends(records->socket, &ours, &theirs)
			   ? "a peer"
			   : tide_addr_format(&theirs).text);
}

/* The size that the first encrypted record claims. Its header must have come. */
static size_t claimed_size(const struct tide_records *records)
{
	uint32_t header;

	memcpy(&header, records->in + records->in_start, sizeof(header));
	return header;
}

/* Whether enough has come to judge the first encrypted record. */
static bool can_judge(const struct tide_records *records)
{
	size_t have = records->in_end - records->in_start;

	return have >= HEADER_SIZE && (claimed_size(records) > TIDE_RECORD_MAX ||
				       have >= WIRE_SIZE(claimed_size(records)));
}

/* In place, and never into the application's memory, which must not see a forgery even briefly. */
static void decrypt_record(struct tide_records *records)
{
	uint8_t *body = records->in + records->in_start + HEADER_SIZE;
	size_t size = claimed_size(records);

	if (!size || size > TIDE_RECORD_MAX ||
	    !tide_cipher_decrypt(records->cipher, body, body, size)) {
		refuse_record(records);
		return;
	}
	records->plain = body;
	records->plain_size = size;
	records->in_start += WIRE_SIZE(size);
}

/*
 * Returns whether the socket may have more. With full records, each call ends just after a header,
 * which is then all that has to be moved.
 */
static bool receive(struct tide_records *records)
{
	size_t have = records->in_end - records->in_start, room = sizeof(records->in) - have;
	ssize_t got;

	assert(!records->plain_size && room);
	if (have && records->in_start)
		memmove(records->in, records->in + records->in_start, have);
	got = recv(records->socket, records->in + have, room, MSG_DONTWAIT);
	got = got ? tide_socket_moved(got) : -ECONNRESET;
	if (got < 0)
		records->in_error = (int) got;
	records->in_start = 0;
	records->in_end = have + (got > 0 ? (size_t) got : 0);
	return got == (ssize_t) room;
}

/* Returns whether there is plain text. `may_have_more` saves asking a socket that is empty. */
static bool find_plain_text(struct tide_records *records, bool *may_have_more)
{
	while (!records->plain_size && !records->in_error) {
		if (can_judge(records))
			decrypt_record(records);
		else if (*may_have_more)
			*may_have_more = receive(records);
		else
			break;
	}
	return records->plain_size;
}

ssize_t tide_records_read(struct tide_records *records, const struct tide_read_plan *plan)
{
	const struct iovec *part = plan->parts;
	size_t got = 0, offset = 0;
	bool may_have_more = true;

	while (got < plan->size && find_plain_text(records, &may_have_more)) {
		size_t size = tide_min(records->plain_size, part->iov_len - offset);

		tide_copy((uint8_t *) part->iov_base + offset, records->plain, size);
		records->plain += size;
		records->plain_size -= size;
		got += size;
		offset += size;
		if (offset == part->iov_len) {
			part++;
			offset = 0;
		}
	}
	if (got)
		return (ssize_t) got;
	records->in_error_told = records->in_error;
	return records->in_error;
}

size_t tide_records_unread(struct tide_records *records)
{
	return find_plain_text(records, &(bool){true}) ? records->plain_size : 0;
}

bool tide_records_hold_input(const struct tide_records *records)
{
	return records->in_error ? !records->in_error_told
				 : records->plain_size || can_judge(records);
}
