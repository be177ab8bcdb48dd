/* The fuzzer's bytes, read as a script. Past its end they are all zero. */
#ifndef FUZZ_INPUT_H
#define FUZZ_INPUT_H

#include "util/base.h"

struct input {
	const uint8_t *bytes;
	size_t left;
};

uint8_t take_byte(struct input *input);

/* Mostly a small number or one of the protocol's limits, so that fields often agree. */
uint64_t take_number(struct input *input);

/* Now and then, overwrites a few bytes of a well-formed message. */
void take_damage(struct input *input, void *message, size_t size);

/* Aborts with that message unless the condition holds. */
void insist(bool condition, const char *message);

#endif
