/* The atomic operations, held against the C expressions by which fi_atomic(3) defines them. */
#include <complex.h>
#include <criterion/criterion.h>
#include <math.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "compat/ofi.h"
#include "proto/rma/arithmetic.h"

__extension__ typedef __int128 int128_t;
__extension__ typedef unsigned __int128 uint128_t;

TestSuite(arithmetic, .timeout = 60);

/* Uses an aligned and an odd address in turn, and checks what was fetched and the neighbours. */
static void apply(uint32_t op, uint32_t datatype, void *value, const void *operand,
		  const void *compare, size_t size)
{
	enum tide_atomic_class kind =
		op >= FI_CSWAP && op <= FI_MSWAP ? TIDE_ATOMIC_COMPARE : TIDE_ATOMIC_FETCH;
	static size_t calls;
	_Alignas(32) uint8_t memory[96];
	uint8_t *target = memory + 32 + calls++ % 2;
	uint8_t fetched[32];

	if (tide_arithmetic_size(kind, op, datatype) != size)
		cr_assert_fail("op %u is not offered on datatype %u", op, datatype);
	memset(memory, 0x5a, sizeof(memory));
	memcpy(target, value, size);
	tide_arithmetic_apply(op, datatype, target, op == FI_ATOMIC_READ ? NULL : operand,
			      kind == TIDE_ATOMIC_COMPARE ? compare : NULL, fetched, 1);
	if (memcmp(fetched, value, size) != 0 || target[-1] != 0x5a || target[size] != 0x5a)
		cr_assert_fail("op %u on datatype %u fetched or wrote amiss", op, datatype);
	memcpy(value, target, size);
}

static void judge(bool right, uint32_t op, uint32_t datatype, size_t sample)
{
	if (!right)
		cr_assert_fail("op %u on datatype %u is wrong for sample %zu", op, datatype,
			       sample);
}

/* Within EVERY_TRIPLE, `t` is the target's value, `o` the operand and `c` the comparand. */
#define EXPECT(op, expression)                                                                     \
	for (int alignment = 0; alignment < 2; alignment++) {                                      \
		number got = t;                                                                    \
		number wanted = (number) (expression);                                             \
                                                                                                   \
		apply(op, datatype, &got, &o, &c, sizeof(number));                                 \
		judge(got == wanted, op, datatype, i);                                             \
	}

#define EVERY_TRIPLE(name, type, code, expectations, ...)                                          \
	Test(arithmetic, name)                                                                     \
	{                                                                                          \
		typedef type number;                                                               \
		const uint32_t datatype = code;                                                    \
		const number samples[] = {__VA_ARGS__};                                            \
		const size_t count = tide_count(samples);                                          \
                                                                                                   \
		for (size_t i = 0; i < count * count * count; i++) {                               \
			number t = samples[i % count];                                             \
			number o = samples[i / count % count];                                     \
			number c = samples[i / count / count];                                     \
                                                                                                   \
			expectations                                                               \
		}                                                                                  \
	}

/* `wide` is the type to calculate in: unsigned for integers, which must wrap. */
#define ANY_NUMBER(wide)                                                                           \
	EXPECT(FI_SUM, (wide) t + (wide) o)                                                        \
	EXPECT(FI_PROD, (wide) t *(wide) o)                                                        \
	EXPECT(TIDE_FI_DIFF, (wide) t - (wide) o)                                                  \
	EXPECT(FI_LOR, t || o)                                                                     \
	EXPECT(FI_LAND, t &&o)                                                                     \
	EXPECT(FI_LXOR, (t && !o) || (!t && o))                                                    \
	EXPECT(FI_ATOMIC_READ, t)                                                                  \
	EXPECT(FI_ATOMIC_WRITE, o)                                                                 \
	EXPECT(FI_CSWAP, c == t ? o : t)                                                           \
	EXPECT(FI_CSWAP_NE, c != t ? o : t)

#define ORDERED(wide)                                                                              \
	ANY_NUMBER(wide)                                                                           \
	EXPECT(FI_MIN, o < t ? o : t)                                                              \
	EXPECT(FI_MAX, o > t ? o : t)                                                              \
	EXPECT(FI_CSWAP_LE, c <= t ? o : t)                                                        \
	EXPECT(FI_CSWAP_LT, c < t ? o : t)                                                         \
	EXPECT(FI_CSWAP_GE, c >= t ? o : t)                                                        \
	EXPECT(FI_CSWAP_GT, c > t ? o : t)

#define BITWISE                                                                                    \
	ORDERED(uint128_t)                                                                         \
	EXPECT(FI_BOR, t | o)                                                                      \
	EXPECT(FI_BAND, t &o)                                                                      \
	EXPECT(FI_BXOR, t ^ o)                                                                     \
	EXPECT(FI_MSWAP, (o & c) | (t & ~c))

#define TOP_BIT ((uint128_t) 1 << (8 * sizeof(number) - 1))
#define INTEGER(name, type, code)                                                                  \
	EVERY_TRIPLE(name, type, code, BITWISE, 0, 1, 0x35, (number) -1, (number) -7,              \
		     (number) TOP_BIT, (number) (TOP_BIT - 1))
#define REAL(name, type, code)                                                                     \
	EVERY_TRIPLE(name, type, code, ORDERED(number), 0, -0.0F, 1, -2.5F, (number) 1 / 3, 1e18F)
#define COMPLEX(name, type, code)                                                                  \
	EVERY_TRIPLE(name, type, code, ANY_NUMBER(number), 0, 1, I, 1 + I, 0.5F - 3 * I)

INTEGER(int8, int8_t, FI_INT8)
INTEGER(uint8, uint8_t, FI_UINT8)
INTEGER(int16, int16_t, FI_INT16)
INTEGER(uint16, uint16_t, FI_UINT16)
INTEGER(int32, int32_t, FI_INT32)
INTEGER(uint32, uint32_t, FI_UINT32)
INTEGER(int64, int64_t, FI_INT64)
INTEGER(uint64, uint64_t, FI_UINT64)
INTEGER(int128, int128_t, FI_INT128)
INTEGER(uint128, uint128_t, FI_UINT128)
REAL(single_real, float, FI_FLOAT)
REAL(double_real, double, FI_DOUBLE)
REAL(long_real, long double, FI_LONG_DOUBLE)
COMPLEX(single_complex, float complex, FI_FLOAT_COMPLEX)
COMPLEX(double_complex, double complex, FI_DOUBLE_COMPLEX)
COMPLEX(long_complex, long double complex, FI_LONG_DOUBLE_COMPLEX)

Test(arithmetic, not_a_number_is_only_ever_unequal)
{
	const double operand = 2;
	const double compare = NAN;

	for (uint32_t op = FI_CSWAP; op <= FI_CSWAP_GT; op++) {
		double value = 1;

		apply(op, FI_DOUBLE, &value, &operand, &compare, sizeof(value));
		cr_expect_eq(value, op == FI_CSWAP_NE ? 2 : 1, "op %u", op);
	}
}

Test(arithmetic, what_has_no_meaning_is_not_offered)
{
	static const uint32_t cases[][3] = {
		{TIDE_ATOMIC_WRITE, FI_ATOMIC_READ, FI_INT32},
		{TIDE_ATOMIC_WRITE, FI_CSWAP, FI_INT32},
		{TIDE_ATOMIC_FETCH, FI_MSWAP, FI_INT32},
		{TIDE_ATOMIC_COMPARE, FI_SUM, FI_INT32},
		{TIDE_ATOMIC_WRITE, FI_BOR, FI_FLOAT},
		{TIDE_ATOMIC_COMPARE, FI_MSWAP, FI_DOUBLE},
		{TIDE_ATOMIC_WRITE, FI_MIN, FI_FLOAT_COMPLEX},
		{TIDE_ATOMIC_COMPARE, FI_CSWAP_LT, FI_DOUBLE_COMPLEX},
		{TIDE_ATOMIC_WRITE, TIDE_FI_DIFF + 1, FI_INT32},
		{TIDE_ATOMIC_WRITE, FI_SUM, FI_UINT128 + 1},
		{TIDE_ATOMIC_WRITE, UINT32_MAX, UINT32_MAX},
		{UINT32_MAX, FI_SUM, FI_INT32},
	};

	for (size_t i = 0; i < tide_count(cases); i++)
		cr_expect_eq(tide_arithmetic_size(cases[i][0], cases[i][1], cases[i][2]), 0,
			     "case %zu", i);
	cr_expect_eq(tide_arithmetic_size(TIDE_ATOMIC_WRITE, FI_SUM, FI_INT32), 4);
}

Test(arithmetic, elements_are_independent_and_may_be_fetched_over_their_operands)
{
	int16_t target[] = {1, 2, 3, 4};
	int16_t operand[] = {10, 20, 30, 40};
	const int16_t compare[] = {1, 0, 3, 4};
	const int16_t swapped[] = {10, 2, 30, 4};
	const int16_t fetched[] = {1, 2, 3, 40};

	tide_arithmetic_apply(FI_CSWAP, FI_INT16, target, operand, compare, operand, 3);
	cr_expect_arr_eq(target, swapped, sizeof(target));
	cr_expect_arr_eq(operand, fetched, sizeof(operand));
}

#define PAGE 4096
#define ADDITIONS 50000

/* A datatype, with its 1 and with the sum that two adders must reach. */
struct counter_type {
	uint32_t datatype;
	size_t size;
	const void *one, *total;
};

#define COUNTER(type, datatype)                                                                    \
	{                                                                                          \
		datatype, sizeof(type), &(type){1}, &(type)                                        \
		{                                                                                  \
			(type)(2 * ADDITIONS)                                                      \
		}                                                                                  \
	}

static const struct counter_type counter_types[] = {
	COUNTER(uint8_t, FI_UINT8),
	COUNTER(uint16_t, FI_UINT16),
	COUNTER(uint32_t, FI_UINT32),
	COUNTER(uint64_t, FI_UINT64),
	COUNTER(uint128_t, FI_UINT128),
	COUNTER(float, FI_FLOAT),
	COUNTER(double, FI_DOUBLE),
	COUNTER(long double, FI_LONG_DOUBLE),
	COUNTER(float complex, FI_FLOAT_COMPLEX),
	COUNTER(double complex, FI_DOUBLE_COMPLEX),
	COUNTER(long double complex, FI_LONG_DOUBLE_COMPLEX),
};

struct adder {
	const struct counter_type *type;
	void *target;
};

static void *add_ones(void *argument)
{
	const struct adder *adder = argument;

	for (int i = 0; i < ADDITIONS; i++)
		tide_arithmetic_apply(FI_SUM, adder->type->datatype, adder->target,
				      adder->type->one, NULL, NULL, 1);
	return NULL;
}

/* Compares by swapping the total for 0, since a long double has bytes that mean nothing. */
static void expect_total_and_clear(const struct adder *adder)
{
	static const uint8_t zeros[32];
	const struct counter_type *type = adder->type;

	tide_arithmetic_apply(FI_CSWAP, type->datatype, adder->target, zeros, type->total, NULL, 1);
	cr_assert_arr_eq(adder->target, zeros, type->size, "datatype %u lost updates at offset %zu",
			 type->datatype, (size_t) adder->target % PAGE);
}

static uint8_t *map_page(int fd, int protection)
{
	void *page = mmap(NULL, PAGE, protection, MAP_SHARED, fd, 0);

	cr_assert_neq(page, MAP_FAILED);
	return page;
}

static int new_page(void)
{
	int fd = memfd_create("page", 0);

	cr_assert_eq(ftruncate(fd, PAGE), 0);
	return fd;
}

Test(arithmetic, threads_lose_no_update_of_any_type_at_any_address_through_any_mapping)
{
	static const size_t offsets[] = {0, 1, 8, 63};
	int fd = new_page();
	uint8_t *here = map_page(fd, PROT_READ | PROT_WRITE);
	uint8_t *there = map_page(fd, PROT_READ | PROT_WRITE);

	for (size_t i = 0; i < tide_count(counter_types) * tide_count(offsets); i++) {
		const struct counter_type *type = &counter_types[i / tide_count(offsets)];
		size_t offset = offsets[i % tide_count(offsets)];
		struct adder mine = {type, here + offset}, theirs = {type, there + offset};
		pthread_t other;

		cr_assert_eq(pthread_create(&other, NULL, add_ones, &theirs), 0);
		add_ones(&mine);
		cr_assert_eq(pthread_join(other, NULL), 0);
		expect_total_and_clear(&mine);
	}
}

#if defined(__x86_64__) || defined(__GCC_HAVE_SYNC_COMPARE_AND_SWAP_16)
Test(arithmetic, processes_lose_no_update_within_an_aligned_block_of_16_bytes)
{
	uint8_t *page = map_page(new_page(), PROT_READ | PROT_WRITE);

	for (size_t i = 0; i < tide_count(counter_types); i++) {
		const struct counter_type *type = &counter_types[i];
		struct adder adder = {type, page + (type->size < 16)};
		int status = -1;
		pid_t child;

		if (type->size > 16)
			continue;
		child = fork();
		add_ones(&adder);
		if (!child)
			_exit(0);
		cr_assert_eq(waitpid(child, &status, 0), child);
		cr_assert_eq(status, 0);
		expect_total_and_clear(&adder);
	}
}
#endif

Test(arithmetic, read_only_memory_can_be_read)
{
	int fd = new_page();
	uint8_t *page = map_page(fd, PROT_READ), fetched[32];

	memset(map_page(fd, PROT_READ | PROT_WRITE), 0x5a, PAGE);
	for (size_t i = 0; i < 2 * tide_count(counter_types); i++) {
		const struct counter_type *type = &counter_types[i / 2];

		memset(fetched, 0, sizeof(fetched));
		tide_arithmetic_apply(FI_ATOMIC_READ, type->datatype, page + i % 2, NULL, NULL,
				      fetched, 1);
		cr_assert_arr_eq(fetched, page, type->size);
	}
}
