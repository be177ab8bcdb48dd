/*
 * An encrypted TCP connection carries a stream's bytes in *records*: a 32-bit size, that many
 * encrypted bytes, and a tag. Nothing of a record is given out before its tag has been checked.
 *
 * This lies below the stream's replay buffer. A record that fails its check only ends the
 * connection, and a resume sends its bytes again under new keys.
 */
#ifndef TIDE_TRANSPORT_TCP_RECORDS_H
#define TIDE_TRANSPORT_TCP_RECORDS_H

#include <sys/types.h>

#include "transport/stream/inbox.h"
#include "transport/stream/outbox.h"
#include "util/cipher.h"

/* With its size and tag, a record fits the largest packet that Linux makes. */
#define TIDE_RECORD_MAX (63 * TIDE_KIB)

struct tide_records;

/* Allocates all that the connection will need. Returns NULL for lack of memory. */
struct tide_records *tide_records_create(void);

/* Takes over the cipher. The socket remains the caller's. */
void tide_records_start(struct tide_records *records, int socket, struct tide_cipher *cipher);

/* `records` may be NULL. */
void tide_records_destroy(struct tide_records *records);

/*
 * These three are as in struct tide_carrier_ops. A record's bytes count as written once all of it
 * is out, so the stream goes on offering those of one that the socket took in part.
 */
ssize_t tide_records_write(struct tide_records *records, const struct tide_segment *segment,
			   size_t offset, bool more_to_come);
ssize_t tide_records_read(struct tide_records *records, const struct tide_read_plan *plan);

/* Counts only the next record, since what lies behind it cannot be trusted yet. */
size_t tide_records_unread(struct tide_records *records);

/* Whether a record is waiting for room in the socket. */
bool tide_records_hold_output(const struct tide_records *records);

/* Whether a read has something to report that the socket no longer shows. */
bool tide_records_hold_input(const struct tide_records *records);

#endif
