#include "util/settings.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "util/compat.h"
#include "util/log.h"

/* Stores the value in the setting's field and returns true, or leaves the field alone. */
typedef bool parser(const char *text, void *field);

struct setting {
	const char *name;
	const char *variable;
	const char *help;
	const char *expected;
	const char *fallback; /* the default, spelled as a user would */
	parser *parse;
	size_t offset;
};

const char *tide_transport_name(enum tide_transport transport)
{
	static const char *const names[TIDE_TRANSPORTS] = {
		[TIDE_SHM] = "shm",
		[TIDE_VERBS] = "verbs",
		[TIDE_TCP] = "tcp",
	};

	return transport < TIDE_TRANSPORTS ? names[transport] : "none";
}

/* Returns what follows the digits, or NULL. strtoull alone would take a sign and wrap it. */
static const char *parse_number(const char *text, uint64_t *number)
{
	char *end;

	if (!isdigit((unsigned char) *text))
		return NULL;
	errno = 0;
	*number = strtoull(text, &end, 10);
	return errno ? NULL : end;
}

static bool parse_time(const char *text, void *field)
{
	uint64_t ms;
	const char *rest = parse_number(text, &ms);

	if (!rest || *rest || ms > INT32_MAX)
		return false;
	*(uint32_t *) field = (uint32_t) ms;
	return true;
}

static bool parse_positive_time(const char *text, void *field)
{
	return text[strspn(text, "0")] && parse_time(text, field);
}

static bool parse_size(const char *text, void *field)
{
	static const char units[] = "KMG";
	uint64_t size;
	const char *rest = parse_number(text, &size);
	unsigned shift = 0;

	if (!rest)
		return false;
	if (*rest) {
		const char *unit = strchr(units, toupper((unsigned char) *rest));

		if (!unit || rest[1])
			return false;
		shift = 10 * (unsigned) (unit - units + 1);
	}
	if (size > (uint64_t) INT64_MAX >> shift)
		return false;
	*(uint64_t *) field = size << shift;
	return true;
}

static unsigned transport_bit(const char *word, size_t length)
{
	for (enum tide_transport transport = 0; transport < TIDE_TRANSPORTS; transport++) {
		const char *name = tide_transport_name(transport);

		if (length == strlen(name) && !strncasecmp(word, name, length))
			return 1U << transport;
	}
	return 0;
}

static bool parse_transports(const char *text, void *field)
{
	unsigned transports = 0;

	while (*text) {
		size_t length = strcspn(text, ", ");
		unsigned bit = transport_bit(text, length);

		if (!bit)
			return false;
		transports |= bit;
		text += length + strspn(text + length, ", ");
	}
	*(unsigned *) field = transports;
	return true;
}

static bool parse_interfaces(const char *text, void *field)
{
	size_t size = strlen(text) + 1;

	if (size > sizeof(((struct tide_settings *) NULL)->iface))
		return false;
	memcpy(field, text, size);
	return true;
}

#define FIELD(member) offsetof(struct tide_settings, member)

static const struct setting table[] = {
	{"iface", "FI_TIDE_IFACE", "The network interfaces to use",
	 "a list of names with commas, of up to 255 characters", "", parse_interfaces,
	 FIELD(iface)},
	{"transports", "FI_TIDE_TRANSPORTS", "The transports to use",
	 "a list out of shm, verbs and tcp", "shm,verbs,tcp", parse_transports, FIELD(transports)},
	{"link_ping_ms", "FI_TIDE_LINK_PING_MS", "How often an idle link is pinged",
	 "milliseconds, at least 1", "30000", parse_positive_time, FIELD(ping_ms)},
	{"link_timeout_ms", "FI_TIDE_LINK_TIMEOUT_MS",
	 "How long a peer may be silent before its link is resumed or reset",
	 "milliseconds, or 0 for ever", "60000", parse_time, FIELD(link_timeout_ms)},
	{"connect_timeout_ms", "FI_TIDE_CONNECT_TIMEOUT_MS",
	 "How long a send waits for an address to answer", "milliseconds, at least 1", "30000",
	 parse_positive_time, FIELD(connect_timeout_ms)},
	{"linger_ms", "FI_TIDE_LINGER_MS",
	 "How long closing an endpoint waits for completed sends to reach their peers",
	 "milliseconds", "10000", parse_time, FIELD(linger_ms)},
	{"unexpected_max", "FI_TIDE_UNEXPECTED_MAX",
	 "The memory that each receive context may spend on unexpected messages",
	 "bytes, with an optional K, M or G", "512M", parse_size, FIELD(unexpected_max)},
};

/* Each is declared a string, because libfabric's own parsing of numbers checks nothing. */
void tide_settings_define(void)
{
	for (size_t i = 0; i < tide_count(table); i++)
		fi_param_define(&tide_provider, table[i].name, FI_PARAM_STRING,
				"%s: %s (default: %s)", table[i].help, table[i].expected,
				*table[i].fallback ? table[i].fallback : "all");
	fi_param_define(&tide_provider, "auth_key", FI_PARAM_STRING,
			"A secret that a peer must hold to get a link, unless the application "
			"gives its own: 1 to %d characters (default: none)",
			TIDE_AUTH_KEY_MAX);
}

const char *tide_auth_key_fault(size_t size)
{
#ifdef HAVE_LIBSODIUM
	return size && size <= TIDE_AUTH_KEY_MAX ? NULL : "a key must have 1 to 256 bytes";
#else
	(void) size;
	return "tide was built without libsodium, so it cannot prove a key";
#endif
}

/* Not through fi_param_get, which logs the values that it reads. */
static void read_auth_key(struct tide_settings *settings)
{
	static atomic_bool warned;
	const char *key = getenv("FI_TIDE_AUTH_KEY");
	const char *fault;

	if (!key)
		return;
	fault = tide_auth_key_fault(strlen(key));
	if (fault) {
		settings->auth_key_invalid = true;
		if (!atomic_exchange(&warned, true))
			tide_warn(CORE, "FI_TIDE_AUTH_KEY is unusable: %s\n", fault);
		return;
	}
	settings->auth_key_size = strlen(key);
	memcpy(settings->auth_key, key, settings->auth_key_size);
}

int tide_settings_read(struct tide_settings *settings)
{
	static atomic_bool warned[tide_count(table)];

	memset(settings, 0, sizeof(*settings));
	for (size_t i = 0; i < tide_count(table); i++) {
		const struct setting *setting = &table[i];
		void *field = (char *) settings + setting->offset;
		char *text = NULL;

		setting->parse(setting->fallback, field);
		if (fi_param_get_str(&tide_provider, setting->name, &text) || !text || !*text)
			continue;
		if (!setting->parse(text, field) && !atomic_exchange(&warned[i], true))
			tide_warn(CORE, "ignoring %s=%s: expected %s\n", setting->variable, text,
				  setting->expected);
	}
	read_auth_key(settings);
	return 0;
}
