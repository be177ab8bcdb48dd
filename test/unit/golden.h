/* Compares what goes on the wire with bytes that are written out in a test. */
#ifndef UNIT_GOLDEN_H
#define UNIT_GOLDEN_H

#include <stddef.h>
#include <stdint.h>

#define GOLDEN_MAX 512

/*
 * `golden` is pairs of hex digits, with spaces anywhere between them. "@N" stands for zeros up to
 * the decimal offset N. Returns how many bytes it spells.
 */
size_t golden_bytes(uint8_t bytes[GOLDEN_MAX], const char *golden);

void expect_golden(const void *bytes, size_t size, const char *golden);

#endif
