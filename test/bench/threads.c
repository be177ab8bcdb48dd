/*
 * Whether two threads of one FI_THREAD_SAFE domain get in each other's way more than two processes.
 * Each of the two has an endpoint and a CQ, and streams messages to itself, so two processors do.
 */
#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "bench/cases.h"

struct streamer {
	struct endpoint endpoint;
	fi_addr_t self;
	uint8_t *buffer; /* the payload, and then room to receive it */
	uint64_t rounds;
	uint64_t cpu_ns; /* that those rounds took */
};

static uint64_t thread_cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (uint64_t) now.tv_sec * 1000000000 + (uint64_t) now.tv_nsec;
}

/* With `first`, it shares that one's domain and address vector. */
static struct streamer *open_streamer(const struct streamer *first)
{
	struct streamer *streamer = allocate(sizeof(*streamer));
	struct endpoint *endpoint = &streamer->endpoint;
	char name[sizeof(team_cards->name)];
	size_t size = sizeof(name);

	if (first) {
		*endpoint = first->endpoint;
		endpoint_open_cq(endpoint);
	} else {
		endpoint_open_threaded(endpoint, 0, FI_THREAD_SAFE);
	}
	endpoint->ep = endpoint_add_ep(endpoint);
	CHECK(fi_getname(&endpoint->ep->fid, name, &size));
	streamer->self = endpoint_insert(endpoint, name);
	streamer->buffer = allocate(2 * options.size);
	return streamer;
}

static void close_streamer(struct streamer *streamer, bool with_domain)
{
	CHECK(fi_close(&streamer->endpoint.ep->fid));
	if (with_domain)
		endpoint_close(&streamer->endpoint);
	else
		CHECK(fi_close(&streamer->endpoint.cq->fid));
	free(streamer->buffer);
	free(streamer);
}

static void stream_to_self(struct streamer *streamer)
{
	struct endpoint *endpoint = &streamer->endpoint;
	uint64_t start = thread_cpu_ns();

	for (uint64_t round = 0; round < streamer->rounds; round++) {
		for (size_t i = 0; i < options.window; i++)
			endpoint_receive(endpoint, streamer->self, TAG_DATA,
					 streamer->buffer + options.size, options.size);
		for (size_t i = 0; i < options.window; i++)
			endpoint_send(endpoint, streamer->self, TAG_DATA, streamer->buffer,
				      options.size);
		endpoint_wait(endpoint, options.window * options.size);
	}
	streamer->cpu_ns = thread_cpu_ns() - start;
}

/* Unlike the elapsed time, this means something on a machine that is busy with other work. */
static void report_cpu(const struct streamer *streamer)
{
	team_report("cpu-ns",
		    (double) streamer->cpu_ns / (double) (streamer->rounds * options.window));
}

static void run_process(void *context, uint64_t rounds)
{
	struct streamer *streamer = context;

	streamer->rounds = rounds;
	stream_to_self(streamer);
	team_barrier();
}

void case_processes(void)
{
	struct streamer *streamer = open_streamer(NULL);

	team_time(run_process, streamer, 2 * options.window);
	report_cpu(streamer);
	close_streamer(streamer, true);
}

static void *be_second_thread(void *streamer)
{
	stream_to_self(streamer);
	return NULL;
}

static void run_threads(void *context, uint64_t rounds)
{
	struct streamer **streamers = context;
	pthread_t second;

	streamers[0]->rounds = streamers[1]->rounds = rounds;
	/* The new thread inherits its processor from this one. */
	team_pin(1);
	if (pthread_create(&second, NULL, be_second_thread, streamers[1]))
		die("no second thread");
	team_pin(0);
	stream_to_self(streamers[0]);
	pthread_join(second, NULL);
}

void case_threads(void)
{
	struct streamer *streamers[2] = {open_streamer(NULL)};

	streamers[1] = open_streamer(streamers[0]);
	team_time(run_threads, streamers, 2 * options.window);
	report_cpu(streamers[0]);
	close_streamer(streamers[1], false);
	close_streamer(streamers[0], true);
}
