#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "api/stat_wire.h"
#include "stat.h"

/* A wait is counted in these, so that time for which this program was stopped does not count. */
#define NAP_MS 100

struct talk {
	pid_t pid;
	const struct domain *domain;
	unsigned timeout_s;
	int socket;
};

struct piece {
	struct tide_stat_reply reply;
	char bytes[TIDE_STAT_PIECE_MAX];
};

static bool timed_out(const struct talk *talk, uint64_t naps)
{
	return naps * NAP_MS >= talk->timeout_s * UINT64_C(1000);
}

/* False once the domain has been closed. A connected socket hears nobody else. */
static bool reach(const struct talk *talk)
{
	if (!connect(talk->socket, (const struct sockaddr *) &talk->domain->name,
		     talk->domain->name_size))
		return true;
	if (errno != ECONNREFUSED)
		die("cannot reach process %d: %s", talk->pid, strerror(errno));
	return false;
}

/* Returns the length of the reply, or -1 if the domain has been closed. */
static ssize_t fetch(const struct talk *talk, uint64_t offset, struct piece *piece)
{
	const struct tide_stat_request request = {TIDE_STAT_VERSION, offset};
	bool sent = false;

	for (uint64_t naps = 0; !timed_out(talk, naps); naps++) {
		ssize_t length;

		sent = sent || send(talk->socket, &request, sizeof(request), MSG_NOSIGNAL) >= 0;
		poll(&(struct pollfd){.fd = talk->socket, .events = POLLIN}, 1, NAP_MS);
		length = recv(talk->socket, piece, sizeof(*piece), 0);
		if (length >= 0)
			return length;
		check_process(talk->pid);
		if (!reach(talk))
			return -1;
	}
	die("process %d did not answer within %u s: it may be frozen, or stuck inside a call to "
	    "tide",
	    talk->pid, talk->timeout_s);
}

/* Returns the number of the report's bytes that the reply has. */
static size_t check_reply(const struct talk *talk, const struct tide_stat_reply *reply,
			  size_t length, uint64_t offset)
{
	if (length >= offsetof(struct tide_stat_reply, size) && reply->version != TIDE_STAT_VERSION)
		die("process %d has another version of tide: use the fi_tide_stat that came with "
		    "that",
		    talk->pid);
	if (length < sizeof(*reply) ||
	    (!reply->error && length == sizeof(*reply) && offset < reply->size))
		die("process %d sent a malformed reply", talk->pid);
	if (reply->error && reply->error != EBUSY)
		die("process %d cannot make a report: %s", talk->pid, strerror(reply->error));
	return length - sizeof(*reply);
}

static void append(struct text *text, const char *bytes, size_t size)
{
	text->bytes = resize(text->bytes, text->size + size + 1, 1);
	memcpy(text->bytes + text->size, bytes, size);
	text->size += size;
	text->bytes[text->size] = '\0';
}

/* Appends the whole report or nothing. Returns false if it has to be asked for again. */
static bool fetch_report(const struct talk *talk, struct text *text)
{
	const size_t start = text->size;
	struct piece piece;
	ssize_t length;

	while ((length = fetch(talk, text->size - start, &piece)) >= 0) {
		size_t size = check_reply(talk, &piece.reply, (size_t) length, text->size - start);

		if (piece.reply.error)
			break;
		append(text, piece.bytes, size);
		if (text->size - start >= piece.reply.size)
			return true;
	}
	text->size = start;
	append(text, "", 0);
	return length < 0;
}

void ask(pid_t pid, const struct domain *domain, unsigned timeout_s, struct text *text)
{
	const struct talk talk = {pid, domain, timeout_s,
				  socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)};
	/* Binding with no name has the kernel choose one, to which the replies come. */
	const struct sockaddr unnamed = {.sa_family = AF_UNIX};

	if (talk.socket < 0 || bind(talk.socket, &unnamed, sizeof(unnamed.sa_family)))
		die("cannot open a socket: %s", strerror(errno));
	for (uint64_t naps = 0; reach(&talk) && !fetch_report(&talk, text); naps++) {
		if (timed_out(&talk, naps))
			die("too many others are asking process %d at once", pid);
		poll(NULL, 0, NAP_MS);
	}
	close(talk.socket);
}
