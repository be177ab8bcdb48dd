/*
 * The libFuzzer target. An input is a script for a live endpoint and its peer: the peer's moves are
 * handshake messages, frames, raw bytes and scribbles on shared memory, and the application's are
 * calls to libfabric. Whatever comes, memory must stay safe, no assertion may fail, nothing may
 * leak, and each operation must complete exactly once.
 */
#include "fuzz/app.h"
#include "fuzz/host.h"
#include "fuzz/peer.h"

/* Enough for whatever is under way to run into its timeouts, one after the other. */
#define LONG_WAIT_MS 100000
#define LONG_WAITS 3

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

static void wind_down(void)
{
	peer_stop();
	for (int i = 0; i < LONG_WAITS; i++)
		host_run(LONG_WAIT_MS);
	app_finish_all();
}

static struct scenario take_scenario(struct input *input)
{
	uint8_t kind = take_byte(input), start = take_byte(input);

	return (struct scenario){
		.shm = kind & 1,
		.connected = kind & 2,
		.serialised = kind & 4,
		.small_pool = start & 1,
		.unknown_peer = start & 2,
		.no_receives = start & 4,
		.unlinked = start & 8,
		.client = start & 16,
		.rejected = start & 64,
		.abrupt = start & 32,
	};
}

static void reject_request(const struct scenario *scenario, struct input *input)
{
	if (scenario->client) {
		app_connect();
		peer_refuse(input);
	} else {
		peer_request(input);
	}
	app_reject(take_number(input));
}

static void link_up(const struct scenario *scenario)
{
	if (scenario->connected && scenario->client) {
		app_connect();
		peer_accept();
		return;
	}
	peer_request(&(struct input){0});
	if (scenario->connected)
		app_accept();
	peer_confirm();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = {bytes, size};
	struct scenario scenario = take_scenario(&input);

	host_reset(&scenario);
	app_start(&scenario);
	peer_start(&scenario);
	if (scenario.connected && scenario.rejected)
		reject_request(&scenario, &input);
	if (!scenario.unlinked)
		link_up(&scenario);
	if (!scenario.no_receives)
		app_post_receives();
	while (input.left) {
		unsigned move = take_byte(&input) % (PEER_MOVES + APP_MOVES);

		if (move < PEER_MOVES) {
			peer_move(move, &input);
		} else {
			app_move(move - PEER_MOVES, &input);
			app_reap();
			peer_wait(0);
			app_reap();
		}
	}
	if (!scenario.abrupt)
		wind_down();
	app_stop();
	peer_stop();
	return 0;
}
