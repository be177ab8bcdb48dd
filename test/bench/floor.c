/* What the machine does with no provider in the way. */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "bench/cases.h"
#include "bench/payload.h"

static void bounce_line(void *context, uint64_t rounds)
{
	(void) context;
	team_bounce_line(rounds);
}

/* Half a round trip, with a cache line for each direction. */
void case_line(void)
{
	team_time(bounce_line, NULL, 2);
}

struct connection {
	int fd;
	struct payload payload;
};

static int must(int result, const char *call)
{
	if (result < 0)
		die("%s: %s", call, strerror(errno));
	return result;
}

static int connect_ranks(void)
{
	struct sockaddr_in name = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
	socklen_t size = sizeof(name);
	int fd = must(socket(AF_INET, SOCK_STREAM, 0), "socket");
	const int on = 1;

	if (team_rank) {
		team_barrier();
		memcpy(&name, team_cards[0].name, size);
		must(connect(fd, (struct sockaddr *) &name, size), "connect");
	} else {
		int listener = fd;

		must(bind(listener, (struct sockaddr *) &name, size), "bind");
		must(listen(listener, 1), "listen");
		must(getsockname(listener, (struct sockaddr *) &name, &size), "getsockname");
		memcpy(team_cards[0].name, &name, size);
		team_barrier();
		fd = must(accept(listener, NULL, NULL), "accept");
		close(listener);
	}
	must(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on)), "setsockopt");
	return fd;
}

static void move_bytes(const struct connection *connection, bool sending)
{
	const struct payload *payload = &connection->payload;
	uint8_t *at = sending ? payload_slice(payload, payload->round) : payload_buffer(payload, 0);

	for (const uint8_t *end = at + payload->size; at < end;) {
		size_t left = (size_t) (end - at);
		ssize_t moved = sending ? send(connection->fd, at, left, MSG_DONTWAIT)
					: recv(connection->fd, at, left, MSG_DONTWAIT);

		if (moved > 0)
			at += moved;
		else if (!moved || errno != EAGAIN)
			die("the connection broke");
		else if (team_crowded)
			sched_yield();
	}
}

static void bounce_bytes(void *context, uint64_t rounds)
{
	struct connection *connection = context;

	for (; rounds; rounds--, connection->payload.round++) {
		move_bytes(connection, !team_rank);
		move_bytes(connection, team_rank);
		payload_sample(&connection->payload, 0, connection->payload.round);
	}
}

/* Half a round trip over a polled loopback connection. */
void case_socket(void)
{
	struct connection connection = {.fd = connect_ranks()};

	payload_open(&connection.payload, 1);
	team_time(bounce_bytes, &connection, 2);
	payload_verify(&connection.payload);
	payload_close(&connection.payload);
	close(connection.fd);
}

static void copy_windows(void *context, uint64_t rounds)
{
	struct payload *payload = context;

	for (; rounds; rounds--, payload->round++) {
		for (size_t slot = 0; slot < payload->slots; slot++)
			memcpy(payload_buffer(payload, slot),
			       payload_slice(payload, payload->round), payload->size);
	}
}

/* One copy by one process, between the same buffers as a stream's. */
void case_memcpy(void)
{
	struct payload payload;

	payload_open(&payload, options.window);
	team_time(copy_windows, &payload, options.window);
	payload_verify(&payload);
	payload_close(&payload);
}
