#include "contract/net/relay.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHUNK (32 * KIB)
#define OVERLAP (RELAY_SAMPLE_SIZE - 1)

struct flow {
	int from, to;
};

static struct relay *_Atomic attached;

struct relay *relay_open(void)
{
	struct relay *relay = shared_alloc(sizeof(*relay));
	static uint8_t payload[LARGE];

	payload_fill(payload, sizeof(payload), SECRET);
	for (size_t i = 0; i < RELAY_SAMPLES; i++)
		memcpy(relay->samples[i], payload + i * (LARGE / RELAY_SAMPLES), RELAY_SAMPLE_SIZE);
	return relay;
}

static void attach_step(struct node *node, void *relay)
{
	(void) node;
	attached = *(void **) relay;
}

struct node *relay_attach(struct relay *relay, struct node *node)
{
	node_call(node, attach_step, &(void *){relay}, sizeof(void *));
	return node;
}

void relay_plan(struct relay *relay, enum relay_fault fault, size_t position, long count)
{
	relay->fault = fault;
	relay->fault_at = position;
	relay->faults_left = count;
}

static void note_share(struct relay *relay, int socket)
{
	struct tide_hello hello;

	if (recv(socket, &hello, TIDE_HELLO_HEAD, MSG_PEEK | MSG_WAITALL) != TIDE_HELLO_HEAD)
		return;
	SPIN_UNTIL(!atomic_exchange(&relay->noting, true));
	if (relay->share_count < RELAY_FLOWS_MAX) {
		memcpy(relay->shares[relay->share_count], hello.key_share, sizeof(hello.key_share));
		relay->share_count++;
	}
	relay->noting = false;
}

/* Takes the bytes from `position` on, and returns how many of them may pass. */
static size_t strike(struct relay *relay, uint8_t *bytes, size_t size, size_t position)
{
	size_t at = relay->fault_at - position;

	if (at >= size || relay->faults_left-- <= 0)
		return size;
	if (relay->fault == RELAY_CUT)
		return at;
	bytes[at] ^= 1;
	return size;
}

/* Each chunk is searched with the end of the one before, so that no sample hides between them. */
static void *carry(void *argument)
{
	const struct flow *flow = argument;
	struct relay *relay = attached;
	uint8_t window[OVERLAP + CHUNK] = {0}, *chunk = window + OVERLAP;
	size_t position = 0;
	ssize_t got;

	note_share(relay, flow->from);
	while ((got = recv(flow->from, chunk, CHUNK, 0)) > 0) {
		size_t size = (size_t) got;

		for (size_t i = 0; i < RELAY_SAMPLES; i++)
			relay->sightings += !!memmem(window, OVERLAP + size, relay->samples[i],
						     RELAY_SAMPLE_SIZE);
		relay->bytes += size;
		if (send(flow->to, chunk, strike(relay, chunk, size, position), MSG_NOSIGNAL) !=
		    got)
			break;
		memmove(window, window + size, OVERLAP);
		position += size;
	}
	shutdown(flow->to, got ? SHUT_RDWR : SHUT_WR);
	if (got)
		shutdown(flow->from, SHUT_RDWR);
	return NULL;
}

static void *carry_both_ways(void *argument)
{
	struct flow out = *(struct flow *) argument, back = {out.to, out.from};
	pthread_t thread;

	free(argument);
	CHECK_OK(pthread_create(&thread, NULL, carry, &back));
	carry(&out);
	CHECK_OK(pthread_join(thread, NULL));
	close(out.from);
	close(out.to);
	return NULL;
}

static int real_connect(int fd, const struct sockaddr *address, socklen_t size)
{
	int (*next)(int fd, const struct sockaddr *address, socklen_t size);

	*(void **) &next = dlsym(RTLD_NEXT, "connect");
	return next(fd, address, size);
}

/* Connects the node's socket to a new one of the relay's, and returns that. */
static int answer(int fd)
{
	union name name = {.in = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}}};
	int listener = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), ours;
	socklen_t size = sizeof(name.in);

	CHECK_OK(bind(listener, &name.any, size));
	CHECK_OK(listen(listener, 1));
	CHECK_OK(getsockname(listener, &name.any, &size));
	CHECK_TRUE(!real_connect(fd, &name.any, size) || errno == EINPROGRESS);
	ours = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
	CHECK_TRUE(ours >= 0);
	close(listener);
	return ours;
}

static int dial_through(const struct relay *relay, int fd, const struct sockaddr *address)
{
	int onward = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	struct flow *flow;
	pthread_t thread;

	if (real_connect(onward, relay->diversion.any.sa_family ? &relay->diversion.any : address,
			 sizeof(struct sockaddr_in))) {
		int error = errno;

		close(onward);
		errno = error;
		return -1;
	}
	flow = malloc(sizeof(*flow));
	CHECK_TRUE(flow);
	*flow = (struct flow){answer(fd), onward};
	CHECK_OK(pthread_create(&thread, NULL, carry_both_ways, flow));
	CHECK_OK(pthread_detach(thread));
	return 0;
}

/* It has another name in C, since the C library declares its own with a union for the address. */
int relayed_connect(int fd, const struct sockaddr *address, socklen_t size) __asm__("connect")
	__attribute__((visibility("default")));

int relayed_connect(int fd, const struct sockaddr *address, socklen_t size)
{
	const struct relay *relay = attached;
	socklen_t type_size = sizeof(int);
	int type;

	if (relay && address->sa_family == AF_INET &&
	    !getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &type_size) && type == SOCK_STREAM)
		return dial_through(relay, fd, address);
	return real_connect(fd, address, size);
}
