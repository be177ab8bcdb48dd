/*
 * What fi_tide_stat and a domain say to each other, in datagrams on an abstract Unix socket.
 *
 * The asker fetches a *report* piece by piece; asking for offset 0 has a new one made. A report is
 * lines of text, "KIND NAME=VALUE...", and an "endpoint" line comes before the lines about that
 * endpoint. A value is a decimal number, "-" for none, or a word with no blank, quote or backslash.
 * Kinds and names may be added within a version.
 */
#ifndef TIDE_API_STAT_WIRE_H
#define TIDE_API_STAT_WIRE_H

#include <stdint.h>

#define TIDE_STAT_VERSION 1

/* A random number follows, so the asker finds the name among the process's sockets. */
#define TIDE_STAT_PREFIX "tide-stat/"

/* Small, since a piece that a stopped asker leaves unread counts against the domain's socket. */
#define TIDE_STAT_PIECE_MAX 7168

struct tide_stat_request {
	uint64_t version;
	uint64_t offset;
};

/* The piece follows. The first two fields are the same in every version. */
struct tide_stat_reply {
	uint32_t version;
	int32_t error; /* EBUSY: other askers have the room for reports, so start again later */
	uint64_t size; /* of the whole report */
};

#endif
