#include "util/settings_parse.h"

#include <errno.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <string.h>
#include <strings.h>

#include <rdma/fi_errno.h>

#define SEPARATORS TIDE_PADDING ","
#define DIGITS "0123456789"

/* With no more digits after the point than this, a fraction of the largest unit fits 64 bits. */
#define DECIMALS_MAX 6

/* A part of a longer text, with no terminator of its own. */
struct word {
	const char *start;
	size_t length;
};

struct unit {
	const char *spellings; /* a list */
	uint64_t factor;
};

static const struct unit time_units[] = {
	{"ms msec msecs millisecond milliseconds", 1},
	{"s sec secs second seconds", 1000},
	{"m min mins minute minutes", UINT64_C(60) * 1000},
	{"h hr hrs hour hours", UINT64_C(60) * 60 * 1000},
	{NULL, 0},
};

static const struct unit size_units[] = {
	{"b byte bytes", 1},
	{"k kb ki kib", UINT64_C(1) << 10},
	{"m mb mi mib", UINT64_C(1) << 20},
	{"g gb gi gib", UINT64_C(1) << 30},
	{"t tb ti tib", UINT64_C(1) << 40},
	{NULL, 0},
};

bool tide_parse_is_empty(const char *text)
{
	return !text[strspn(text, TIDE_PADDING)];
}

/* Moves `text` past its next word. False if there is none. */
static bool next_word(const char **text, const char *separators, struct word *word)
{
	word->start = *text + strspn(*text, separators);
	word->length = strcspn(word->start, separators);
	*text = word->start + word->length;
	return word->length;
}

static bool same_exactly(struct word a, struct word b)
{
	return a.length == b.length && !memcmp(a.start, b.start, a.length);
}

static bool same_in_any_case(struct word a, struct word b)
{
	return a.length == b.length && !strncasecmp(a.start, b.start, a.length);
}

static bool list_has(const char *list, struct word wanted, bool (*same)(struct word, struct word))
{
	for (struct word word; next_word(&list, SEPARATORS, &word);) {
		if (same(word, wanted))
			return true;
	}
	return false;
}

/* Takes up to `limit` digits, and moves `text` past them. False if the number overflows. */
static bool read_digits(const char **text, size_t limit, uint64_t *number)
{
	*number = 0;
	for (size_t left = tide_min(strspn(*text, DIGITS), limit); left; left--) {
		if (__builtin_mul_overflow(*number, 10, number) ||
		    __builtin_add_overflow(*number, *(*text)++ - '0', number))
			return false;
	}
	return true;
}

/* The factor of the unit that is all of `text`, or 0. */
static uint64_t read_unit(const char *text, const struct unit *units)
{
	struct word word;

	if (!next_word(&text, TIDE_PADDING, &word) || !tide_parse_is_empty(text))
		return 0;
	while (units->spellings && !list_has(units->spellings, word, same_in_any_case))
		units++;
	return units->factor;
}

/*
 * Reads a number and its unit, rounding down, and says in `exact` whether that lost nothing.
 * It does not use strtod, which follows the program's locale and takes "nan" and "0x10".
 */
static bool read_quantity(const char *text, const struct unit *units, uint64_t *value, bool *exact)
{
	uint64_t whole, fraction = 0, scale = 1, factor = 1;

	text += strspn(text, TIDE_PADDING);
	if (!strspn(text + (*text == '.'), DIGITS) || !read_digits(&text, SIZE_MAX, &whole))
		return false;
	if (*text == '.') {
		const char *decimals = ++text;

		(void) read_digits(&text, DECIMALS_MAX, &fraction);
		for (; decimals < text; decimals++)
			scale *= 10;
	}
	if (!tide_parse_is_empty(text))
		factor = read_unit(text, units);
	/* Whoever writes "1.5" or "30.000" does not mean the smallest unit. */
	if (!factor || (factor == 1 && scale > 1))
		return false;
	*exact = fraction * factor % scale == 0;
	return !__builtin_mul_overflow(whole, factor, value) &&
	       !__builtin_add_overflow(*value, fraction * factor / scale, value);
}

int tide_parse_switch(const char *text, bool *on)
{
	struct word word;

	if (!next_word(&text, TIDE_PADDING, &word) || !tide_parse_is_empty(text))
		return -FI_EINVAL;
	*on = list_has("1 y yes true on", word, same_in_any_case);
	return *on || list_has("0 n no false off", word, same_in_any_case) ? 0 : -FI_EINVAL;
}

int tide_parse_time(const char *text, uint32_t *ms)
{
	uint64_t value;
	bool exact;

	/* Rounding could make 0 of a short time, and a timeout of 0 is for ever. */
	if (!read_quantity(text, time_units, &value, &exact) || !exact || value > INT32_MAX)
		return -FI_EINVAL;
	*ms = (uint32_t) value;
	return 0;
}

int tide_parse_count(const char *text, uint64_t *count)
{
	bool exact;

	return read_quantity(text, &(struct unit){NULL, 0}, count, &exact) ? 0 : -FI_EINVAL;
}

int tide_parse_size(const char *text, uint64_t *bytes)
{
	uint64_t value;
	bool exact;

	if (!read_quantity(text, size_units, &value, &exact) || value > INT64_MAX)
		return -FI_EINVAL;
	*bytes = value;
	return 0;
}

static bool is_exclusion(const char *list)
{
	return list[strspn(list, TIDE_PADDING)] == '^';
}

/* An exclusion may repeat its ^ before each word. In any other list, a ^ spoils its word. */
static bool next_item(const char **list, bool exclusion, struct word *word)
{
	return next_word(list, exclusion ? SEPARATORS "^" : SEPARATORS, word);
}

static unsigned choice_bits(struct word word, const char *const *names, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		if (list_has(names[i], word, same_in_any_case))
			return 1U << i;
	}
	return list_has("all", word, same_in_any_case) ? (1U << count) - 1 : 0;
}

int tide_parse_choices(const char *text, const char *const *names, size_t count, unsigned *chosen)
{
	bool exclusion = is_exclusion(text);
	unsigned listed = 0;

	for (struct word word; next_item(&text, exclusion, &word);) {
		unsigned bits = choice_bits(word, names, count);

		if (!bits)
			return -FI_EINVAL;
		listed |= bits;
	}
	*chosen = exclusion ? ~listed & ((1U << count) - 1) : listed;
	return listed && *chosen ? 0 : -FI_EINVAL;
}

/* An address, a subnet or a pattern would match no name, and so silently exclude nothing. */
static bool is_interface_name(struct word word)
{
	return word.length < IF_NAMESIZE && strcspn(word.start, "/:*?[^;=") >= word.length &&
	       strspn(word.start, DIGITS ".") < word.length;
}

/* An alias such as eth0:1, or an address with a scope such as fe80::1%eth0. */
static bool is_part_of_interface(struct word word)
{
	size_t colons = 0;

	for (size_t i = 0; i < word.length; i++)
		colons += word.start[i] == ':';
	return strcspn(word.start, "/*?[^;=") >= word.length &&
	       (colons == 1 ? strspn(word.start, DIGITS ".:") < word.length
			    : colons && memchr(word.start, '%', word.length));
}

/* An alias such as eth0:1 is one more address of eth0. */
static struct word name_of(const struct ifaddrs *entry)
{
	return (struct word){entry->ifa_name, strcspn(entry->ifa_name, ":")};
}

static bool host_has(const struct ifaddrs *host, struct word name)
{
	while (host && !same_exactly(name_of(host), name))
		host = host->ifa_next;
	return host;
}

/* The case of a word counts only if the host has an interface that is spelled just so. */
static bool is_listed(const char *list, const struct ifaddrs *host, struct word name)
{
	bool exclusion = is_exclusion(list);

	for (struct word word; next_item(&list, exclusion, &word);) {
		if (same_exactly(word, name) ||
		    (same_in_any_case(word, name) && !host_has(host, word)))
			return true;
	}
	return false;
}

/* A host of containers has hundreds of interfaces with no such address, too many to list. */
static bool has_routable_address(const struct ifaddrs *entry)
{
	struct sockaddr_in6 in6;

	if (!entry->ifa_addr || entry->ifa_addr->sa_family != AF_INET6)
		return entry->ifa_addr && entry->ifa_addr->sa_family == AF_INET;
	memcpy(&in6, entry->ifa_addr, sizeof(in6));
	return !IN6_IS_ADDR_LINKLOCAL(&in6.sin6_addr);
}

static bool append_once(char *names, size_t size, struct word name)
{
	size_t used = strlen(names);

	if (list_has(names, name, same_exactly))
		return true;
	if (used + !!used + name.length >= size)
		return false;
	if (used)
		names[used++] = ',';
	memcpy(names + used, name.start, name.length);
	names[used + name.length] = '\0';
	return true;
}

static bool select_interfaces(const char *list, const struct ifaddrs *host, char *names,
			      size_t size)
{
	bool exclusion = is_exclusion(list);

	*names = '\0';
	for (const struct ifaddrs *entry = host; entry; entry = entry->ifa_next) {
		bool listed = is_listed(list, host, name_of(entry));

		if ((exclusion ? !listed && has_routable_address(entry) : listed) &&
		    !append_once(names, size, name_of(entry)))
			return false;
	}
	for (struct word word; next_item(&list, exclusion, &word);) {
		if (is_part_of_interface(word) && !append_once(names, size, word))
			return false;
	}
	return *names;
}

static bool lists_only_names(const char *list)
{
	bool exclusion = is_exclusion(list), any = false;

	for (struct word word; next_item(&list, exclusion, &word); any = true) {
		if (!is_interface_name(word) && (exclusion || !is_part_of_interface(word)))
			return false;
	}
	return any;
}

int tide_parse_interfaces(const char *text, char *names, size_t size)
{
	struct ifaddrs *host;
	bool selected;

	if (!lists_only_names(text))
		return -FI_EINVAL;
	if (getifaddrs(&host))
		return -errno;
	selected = select_interfaces(text, host, names, size);
	freeifaddrs(host);
	return selected ? 0 : -FI_EINVAL;
}
