#include "util/random.h"

#include <string.h>
#include <sys/random.h>

#include "util/log.h"

bool tide_random(void *buffer, size_t size)
{
	if (!getentropy(buffer, size))
		return true;
	tide_alert("cannot draw random bytes, which links and keys need: getrandom: %s",
		   strerror(errno));
	return false;
}

uint64_t tide_random_nonzero(void)
{
	uint64_t value = 0;

	while (!value) {
		if (!tide_random(&value, sizeof(value)))
			return 0;
	}
	return value;
}
