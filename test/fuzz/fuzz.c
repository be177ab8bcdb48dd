/*
 * The libFuzzer target. An input is a script for a live endpoint and its peer: the peer's moves are
 * greetings, steps, frames and raw bytes, and the application's are calls to libfabric. Whatever
 * comes, memory must stay safe, nothing may leak, and each operation must complete exactly once.
 */
#include "fuzz/app.h"
#include "fuzz/host.h"
#include "fuzz/peer.h"

/* In the first byte. Its low bits are the application's. */
#define START_UNLINKED 0x80
#define CLOSE_ABRUPTLY 0x40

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

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
	struct input input = {bytes, size};
	uint8_t options = take_byte(&input);

	host_reset();
	app_start(options);
	peer_start();
	if (!(options & START_UNLINKED))
		peer_link(false);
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
	if (!(options & CLOSE_ABRUPTLY))
		wind_down();
	app_stop();
	peer_stop();
	return 0;
}
