/* Seeded random numbers, the same on every machine. */
#ifndef UNIT_DICE_H
#define UNIT_DICE_H

#include <stdint.h>

struct dice {
	uint64_t state;
};

/* A number below `sides`, from the high bits of a linear congruential generator. */
static inline uint32_t roll(struct dice *dice, uint64_t sides)
{
	dice->state = dice->state * 6364136223846793005U + 1442695040888963407U;
	return (uint32_t) ((dice->state >> 32) * sides >> 32);
}

#endif
