#include "unit/golden.h"

#include <criterion/criterion.h>
#include <stdlib.h>
#include <string.h>

size_t golden_bytes(uint8_t bytes[GOLDEN_MAX], const char *golden)
{
	const char *text = golden;
	size_t size = 0;

	memset(bytes, 0, GOLDEN_MAX);
	while (*(text += strspn(text, " "))) {
		char pair[] = {text[0], text[1], '\0'}, *end;

		cr_assert_lt(size, GOLDEN_MAX);
		if (*text == '@') {
			size_t offset = strtoul(text + 1, &end, 10);

			cr_assert(offset >= size && offset <= GOLDEN_MAX, "bad offset at %s", text);
			size = offset;
			text = end;
		} else {
			bytes[size++] = (uint8_t) strtoul(pair, &end, 16);
			cr_assert_eq(end, pair + 2, "bad digits at %s", text);
			text += 2;
		}
	}
	return size;
}

void expect_golden(const void *bytes, size_t size, const char *golden)
{
	uint8_t wanted[GOLDEN_MAX];
	const uint8_t *got = bytes;
	size_t spelled = golden_bytes(wanted, golden), same = 0;

	cr_assert_eq(size, spelled, "%zu bytes in place of %zu", size, spelled);
	while (same < size && got[same] == wanted[same])
		same++;
	cr_expect_eq(same, size, "byte %zu has changed: that takes a new TIDE_WIRE_VERSION", same);
}
