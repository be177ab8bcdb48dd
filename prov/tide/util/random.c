#include "util/random.h"

#include <errno.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/hash.h"

/* Where a sandbox denies getrandom: the kernel's bytes from exec, stirred with the clock. */
static void improvise_random(uint8_t *buffer, size_t size)
{
	uint64_t seed[2];

	memcpy(seed, (const void *) getauxval(AT_RANDOM), sizeof(seed)); /* NOLINT(*-int-to-ptr) */
	for (size_t i = 0; i < size; i++) {
		seed[0] = tide_hash_mix(seed[0] + tide_now_ns(), seed[1] + (uint64_t) getpid());
		buffer[i] = (uint8_t) seed[0];
	}
}

void tide_random(void *buffer, size_t size)
{
	ssize_t got;

	do
		got = getrandom(buffer, size, 0);
	while (got < 0 && errno == EINTR);
	if (got != (ssize_t) size)
		improvise_random(buffer, size);
}

uint64_t tide_random_nonzero(void)
{
	uint64_t value = 0;

	while (!value)
		tide_random(&value, sizeof(value));
	return value;
}
