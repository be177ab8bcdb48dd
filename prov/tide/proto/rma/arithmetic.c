#include "proto/rma/arithmetic.h"

#include <complex.h>
#include <pthread.h>
#include <string.h>

/* Every integer is widened to this, whose arithmetic wraps and so never overflows. */
#ifdef __SIZEOF_INT128__
__extension__ typedef unsigned __int128 wide_t;
#else
typedef uint64_t wide_t;
#endif

union element {
	uint8_t u8;
	uint16_t u16;
	uint32_t u32;
	uint64_t u64;
	wide_t wide;
	float f;
	double d;
	long double ld;
	float complex fc;
	double complex dc;
	long double complex ldc;
};

/* In order: each kind has all the operations of those after it. */
enum number_kind {
	SIGNED,
	UNSIGNED,
	REAL,
	COMPLEX
};

static const struct number_type {
	size_t size;
	enum number_kind kind;
} types[] = {
	[FI_INT8] = {1, SIGNED},
	[FI_UINT8] = {1, UNSIGNED},
	[FI_INT16] = {2, SIGNED},
	[FI_UINT16] = {2, UNSIGNED},
	[FI_INT32] = {4, SIGNED},
	[FI_UINT32] = {4, UNSIGNED},
	[FI_INT64] = {8, SIGNED},
	[FI_UINT64] = {8, UNSIGNED},
	[FI_FLOAT] = {sizeof(float), REAL},
	[FI_DOUBLE] = {sizeof(double), REAL},
	[FI_FLOAT_COMPLEX] = {sizeof(float complex), COMPLEX},
	[FI_DOUBLE_COMPLEX] = {sizeof(double complex), COMPLEX},
	[FI_LONG_DOUBLE] = {sizeof(long double), REAL},
	[FI_LONG_DOUBLE_COMPLEX] = {sizeof(long double complex), COMPLEX},
#ifdef __SIZEOF_INT128__
	[FI_INT128] = {16, SIGNED},
	[FI_UINT128] = {16, UNSIGNED},
#endif
};

enum relation {
	LESS = 1 << 0,
	EQUAL = 1 << 1,
	GREATER = 1 << 2,
	UNORDERED = 1 << 3
};

#define UPDATES (1U << TIDE_ATOMIC_WRITE | 1U << TIDE_ATOMIC_FETCH)
#define FETCHES (1U << TIDE_ATOMIC_FETCH)
#define COMPARES (1U << TIDE_ATOMIC_COMPARE)

static const struct operation {
	unsigned classes;
	enum number_kind last_kind;
	unsigned swap_if; /* for a conditional store: how its subject relates to the target */
} operations[] = {
	[FI_MIN] = {UPDATES, REAL, LESS},
	[FI_MAX] = {UPDATES, REAL, GREATER},
	[FI_SUM] = {UPDATES, COMPLEX, 0},
	[FI_PROD] = {UPDATES, COMPLEX, 0},
	[FI_LOR] = {UPDATES, COMPLEX, 0},
	[FI_LAND] = {UPDATES, COMPLEX, 0},
	[FI_BOR] = {UPDATES, UNSIGNED, 0},
	[FI_BAND] = {UPDATES, UNSIGNED, 0},
	[FI_LXOR] = {UPDATES, COMPLEX, 0},
	[FI_BXOR] = {UPDATES, UNSIGNED, 0},
	[FI_ATOMIC_READ] = {FETCHES, COMPLEX, 0},
	[FI_ATOMIC_WRITE] = {UPDATES, COMPLEX, 0},
	[FI_CSWAP] = {COMPARES, COMPLEX, EQUAL},
	[FI_CSWAP_NE] = {COMPARES, COMPLEX, LESS | GREATER | UNORDERED},
	[FI_CSWAP_LE] = {COMPARES, REAL, LESS | EQUAL},
	[FI_CSWAP_LT] = {COMPARES, REAL, LESS},
	[FI_CSWAP_GE] = {COMPARES, REAL, GREATER | EQUAL},
	[FI_CSWAP_GT] = {COMPARES, REAL, GREATER},
	[FI_MSWAP] = {COMPARES, UNSIGNED, 0},
	[TIDE_FI_DIFF] = {UPDATES, COMPLEX, 0},
};

size_t tide_arithmetic_size(enum tide_atomic_class kind, uint32_t op, uint32_t datatype)
{
	if (kind > TIDE_ATOMIC_COMPARE || op >= tide_count(operations) ||
	    datatype >= tide_count(types) || !(operations[op].classes & 1U << kind) ||
	    types[datatype].kind > operations[op].last_kind)
		return 0;
	return types[datatype].size;
}

static wide_t integer_of(const union element *element, size_t size)
{
	switch (size) {
	case 1:
		return element->u8;
	case 2:
		return element->u16;
	case 4:
		return element->u32;
	case 8:
		return element->u64;
	default:
		return element->wide;
	}
}

static void set_integer(union element *element, size_t size, wide_t value)
{
	switch (size) {
	case 1:
		element->u8 = (uint8_t) value;
		break;
	case 2:
		element->u16 = (uint16_t) value;
		break;
	case 4:
		element->u32 = (uint32_t) value;
		break;
	case 8:
		element->u64 = (uint64_t) value;
		break;
	default:
		element->wide = value;
	}
}

/* Widening is exact, so all floating types can be compared as this one. */
static long double complex floating_of(const union element *element, uint32_t datatype)
{
	switch (datatype) {
	case FI_FLOAT:
		return element->f;
	case FI_DOUBLE:
		return element->d;
	case FI_LONG_DOUBLE:
		return element->ld;
	case FI_FLOAT_COMPLEX:
		return element->fc;
	case FI_DOUBLE_COMPLEX:
		return element->dc;
	default:
		return element->ldc;
	}
}

static enum relation relate(uint32_t datatype, const union element *a, const union element *b)
{
	const struct number_type *type = &types[datatype];

	if (type->kind >= REAL) {
		long double complex x = floating_of(a, datatype);
		long double complex y = floating_of(b, datatype);

		if (x == y)
			return EQUAL;
		if (creall(x) < creall(y))
			return LESS;
		return creall(x) > creall(y) ? GREATER : UNORDERED;
	}

	/* With the sign bit flipped, signed numbers sort as unsigned ones do. */
	wide_t sign = (wide_t) (type->kind == SIGNED) << (8 * type->size - 1);
	wide_t x = integer_of(a, type->size) ^ sign;
	wide_t y = integer_of(b, type->size) ^ sign;

	if (x == y)
		return EQUAL;
	return x < y ? LESS : GREATER;
}

/* The operations that every kind of number has, each worked in its operands' own precision. */
#define CALCULATE(op, a, b)                                                                        \
	((op) == FI_SUM		? (a) + (b)                                                        \
	 : (op) == FI_PROD	? (a) * (b)                                                        \
	 : (op) == TIDE_FI_DIFF ? (a) - (b)                                                        \
				: logical((op), (a) != 0, (b) != 0))

static bool logical(uint32_t op, bool a, bool b)
{
	if (op == FI_LOR)
		return a || b;
	return op == FI_LAND ? a && b : a != b;
}

static wide_t calculate_integer(uint32_t op, wide_t target, wide_t operand, wide_t mask)
{
	switch (op) {
	case FI_BOR:
		return target | operand;
	case FI_BAND:
		return target & operand;
	case FI_BXOR:
		return target ^ operand;
	case FI_MSWAP:
		return (operand & mask) | (target & ~mask);
	default:
		return CALCULATE(op, target, operand);
	}
}

#define DEFINE_CALCULATION(member)                                                                 \
	static void calculate_##member(uint32_t op, union element *value,                          \
				       const union element *operand)                               \
	{                                                                                          \
		value->member = CALCULATE(op, value->member, operand->member);                     \
	}

DEFINE_CALCULATION(f)
DEFINE_CALCULATION(d)
DEFINE_CALCULATION(ld)
DEFINE_CALCULATION(fc)
DEFINE_CALCULATION(dc)
DEFINE_CALCULATION(ldc)

static void (*const calculate_floating[])(uint32_t, union element *, const union element *) = {
	[FI_FLOAT] = calculate_f,	    [FI_DOUBLE] = calculate_d,
	[FI_LONG_DOUBLE] = calculate_ld,    [FI_FLOAT_COMPLEX] = calculate_fc,
	[FI_DOUBLE_COMPLEX] = calculate_dc, [FI_LONG_DOUBLE_COMPLEX] = calculate_ldc,
};

/* The operation to apply to one element, with its operands. */
struct element_op {
	uint32_t op;
	uint32_t datatype;
	size_t size;
	union element operand;
	union element compare;
};

/* Turns the target's old value into its new one. False if the target is to be left alone. */
static bool combine(const struct element_op *element_op, union element *value)
{
	const struct operation *operation = &operations[element_op->op];
	size_t size = element_op->size;

	if (element_op->op == FI_ATOMIC_READ)
		return false;
	if (operation->swap_if) {
		const union element *subject = operation->classes == COMPARES
						       ? &element_op->compare
						       : &element_op->operand;

		if (!(relate(element_op->datatype, subject, value) & operation->swap_if))
			return false;
	}

	if (operation->swap_if || element_op->op == FI_ATOMIC_WRITE)
		*value = element_op->operand;
	else if (types[element_op->datatype].kind >= REAL)
		calculate_floating[element_op->datatype](element_op->op, value,
							 &element_op->operand);
	else
		set_integer(value, size,
			    calculate_integer(element_op->op, integer_of(value, size),
					      integer_of(&element_op->operand, size),
					      integer_of(&element_op->compare, size)));
	return true;
}

#define DEFINE_SHARED_UPDATE(bits)                                                                 \
	static void update_shared_##bits(const struct element_op *element_op, void *memory,        \
					 union element *old)                                       \
	{                                                                                          \
		uint##bits##_t *target = memory;                                                   \
		union element value;                                                               \
                                                                                                   \
		old->u##bits = __atomic_load_n(target, __ATOMIC_SEQ_CST);                          \
		do {                                                                               \
			value.u##bits = old->u##bits;                                              \
		} while (combine(element_op, &value) &&                                            \
			 !__atomic_compare_exchange_n(target, &old->u##bits, value.u##bits, true,  \
						      __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));        \
	}

DEFINE_SHARED_UPDATE(8)
DEFINE_SHARED_UPDATE(16)
DEFINE_SHARED_UPDATE(32)
DEFINE_SHARED_UPDATE(64)

#define BLOCK_SIZE 16U
#define LOCK_COUNT 64U

/* For the elements that no single instruction of their size can update. All domains share them. */
static struct {
	_Alignas(TIDE_CACHE_LINE) pthread_mutex_t mutex;
} locks[LOCK_COUNT];

static void reset_locks(void)
{
	for (size_t i = 0; i < LOCK_COUNT; i++)
		pthread_mutex_init(&locks[i].mutex, NULL);
}

/* A forked child must not inherit a lock that another thread of its parent held. */
__attribute__((constructor)) static void init_locks(void)
{
	reset_locks();
	pthread_atfork(NULL, NULL, reset_locks);
}

/* Only the offset within a page counts, so two mappings of the same memory get the same lock. */
static pthread_mutex_t *lock_of(const void *target)
{
	return &locks[(uintptr_t) target / BLOCK_SIZE % LOCK_COUNT].mutex;
}

#ifdef __GCC_HAVE_SYNC_COMPARE_AND_SWAP_16
typedef uint64_t block_vector __attribute__((vector_size(BLOCK_SIZE), may_alias));

union block {
	block_vector vector;
	wide_t wide;
	uint8_t bytes[BLOCK_SIZE];
};

/*
 * Updates an element by swapping the aligned block around it. False if it is not within one. The
 * block's other bytes keep their values, but a sanitizer would object to their being touched.
 */
__attribute__((no_sanitize("address", "thread"))) static bool
update_in_block(const struct element_op *element_op, void *target, union element *old)
{
	size_t offset = (uintptr_t) target % BLOCK_SIZE;
	void *memory = (char *) target - offset;
	union block before, after;
	union element value;

	if (offset + element_op->size > BLOCK_SIZE)
		return false;
	do {
		/* A read cannot use the swap, which faults on read-only memory. */
		after.vector = before.vector = *(volatile block_vector *) memory;
		memcpy(old, before.bytes + offset, element_op->size);
		value = *old;
		if (combine(element_op, &value))
			memcpy(after.bytes + offset, &value, element_op->size);
	} while (element_op->op != FI_ATOMIC_READ &&
		 !__sync_bool_compare_and_swap((wide_t *) memory, before.wide, after.wide));
	return true;
}
#else
#define update_in_block(element_op, target, old) false
#endif

static void update_locked(const struct element_op *element_op, void *target, union element *old)
{
	pthread_mutex_t *lock = lock_of(target);
	union element value;

	pthread_mutex_lock(lock);
	if (!update_in_block(element_op, target, old)) {
		memcpy(old, target, element_op->size);
		value = *old;
		if (combine(element_op, &value))
			memcpy(target, &value, element_op->size);
	}
	pthread_mutex_unlock(lock);
}

static void update(const struct element_op *element_op, void *target, union element *old)
{
	switch ((uintptr_t) target & (element_op->size - 1) ? 0 : element_op->size) {
	case 1:
		update_shared_8(element_op, target, old);
		break;
	case 2:
		update_shared_16(element_op, target, old);
		break;
	case 4:
		update_shared_32(element_op, target, old);
		break;
	case 8:
		update_shared_64(element_op, target, old);
		break;
	default:
		update_locked(element_op, target, old);
	}
}

static TIDE_NOINLINE void apply_any(uint32_t op, uint32_t datatype, void *target,
				    const void *operand, const void *compare, void *result,
				    size_t count)
{
	size_t size = types[datatype].size;
	struct element_op element_op = {.op = op, .datatype = datatype, .size = size};
	union element old = {0};

	for (size_t at = 0; at < count * size; at += size) {
		if (op != FI_ATOMIC_READ)
			memcpy(&element_op.operand, (const char *) operand + at, size);
		if (operations[op].classes == COMPARES)
			memcpy(&element_op.compare, (const char *) compare + at, size);
		update(&element_op, (char *) target + at, &old);
		if (result)
			memcpy((char *) result + at, &old, size);
	}
}

#define DEFINE_ADDITION(bits)                                                                      \
	static void add_##bits(uint##bits##_t *target, const void *operand, void *result)          \
	{                                                                                          \
		uint##bits##_t value;                                                              \
                                                                                                   \
		memcpy(&value, operand, sizeof(value));                                            \
		value = __atomic_fetch_add(target, value, __ATOMIC_SEQ_CST);                       \
		if (result)                                                                        \
			memcpy(result, &value, sizeof(value));                                     \
	}

DEFINE_ADDITION(32)
DEFINE_ADDITION(64)

/* Counters and tickets are most of what atomics are used for, and need only one instruction. */
void tide_arithmetic_apply(uint32_t op, uint32_t datatype, void *target, const void *operand,
			   const void *compare, void *result, size_t count)
{
	size_t size = types[datatype].size;
	bool adds = op == FI_SUM && count == 1 && types[datatype].kind <= UNSIGNED &&
		    !((uintptr_t) target & (size - 1));

	if (adds && size == sizeof(uint64_t))
		add_64(target, operand, result);
	else if (adds && size == sizeof(uint32_t))
		add_32(target, operand, result);
	else
		apply_any(op, datatype, target, operand, compare, result, count);
}
