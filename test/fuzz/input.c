#include "fuzz/input.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/core/limits.h"
#include "transport/frame.h"

#define FIRST_TINY 0x80
#define FIRST_LIMIT 0xc0
#define FIRST_LONG 0xf0
#define FIRST_DAMAGING 0xf0

uint8_t take_byte(struct input *input)
{
	if (!input->left)
		return 0;
	input->left--;
	return *input->bytes++;
}

uint64_t take_number(struct input *input)
{
	static const uint64_t limits[] = {
		TIDE_ATOMIC_MAX,  16 * TIDE_KIB, TIDE_FRAME_PAYLOAD_MAX, 2 * TIDE_FRAME_PAYLOAD_MAX,
		TIDE_MESSAGE_MAX, UINT64_MAX,
	};
	uint8_t code = take_byte(input);
	uint64_t number = 0;

	if (code < FIRST_TINY)
		return code;
	if (code < FIRST_LIMIT)
		return code % 4;
	if (code < FIRST_LONG)
		return limits[(code - FIRST_LIMIT) / 8] + (code & 1U);
	for (unsigned i = 0; i <= code % 8U; i++)
		number = number << 8 | take_byte(input);
	return number;
}

void take_damage(struct input *input, void *message, size_t size)
{
	for (unsigned code = take_byte(input); code >= FIRST_DAMAGING; code = take_byte(input)) {
		size_t offset = (code % 2 * 256 + take_byte(input)) % size;

		((uint8_t *) message)[offset] = take_byte(input);
	}
}

void insist(bool condition, const char *message)
{
	if (condition)
		return;
	fprintf(stderr, "fuzz: %s\n", message);
	abort();
}
