#include "util/settings.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>

#include "util/log.h"
#include "util/settings_parse.h"

#define PREFIX "FI_TIDE_"
#define KEY_VARIABLE "FI_TIDE_AUTH_KEY"

/* How much of a refused value is shown. */
#define SHOWN_MAX 48

/* Stores the value in the setting's field. Returns -FI_EINVAL if the text is at fault. */
typedef int parser(const char *text, void *field);

struct setting {
	const char *name;
	const char *variable;
	const char *help;
	const char *expected;
	const char *preset; /* the default, spelled as a user would; NULL leaves the field zero */
	parser *parse;
	size_t offset;
};

struct shown {
	char text[SHOWN_MAX * sizeof("\\xff") + sizeof("...")];
};

static const char *const *transport_names;
static size_t transport_count;
static char transports_expected[256];

static int parse_time(const char *text, void *field)
{
	return tide_parse_time(text, field);
}

static int parse_positive_time(const char *text, void *field)
{
	uint32_t *ms = field;

	return tide_parse_time(text, ms) || !*ms ? -FI_EINVAL : 0;
}

static int parse_count(const char *text, void *field)
{
	return tide_parse_count(text, field);
}

static int parse_size(const char *text, void *field)
{
	return tide_parse_size(text, field);
}

static int parse_switch(const char *text, void *field)
{
	return tide_parse_switch(text, field);
}

static int parse_transports(const char *text, void *field)
{
	return tide_parse_choices(text, transport_names, transport_count, field);
}

static int parse_interfaces(const char *text, void *field)
{
	return tide_parse_interfaces(text, field, TIDE_IFACE_LIST_MAX);
}

static int parse_port_range(const char *text, void *field)
{
	return tide_parse_port_range(text, field);
}

static int parse_announcement(const char *text, void *field)
{
	return tide_parse_announcement(text, field);
}

#define FIELD(member) offsetof(struct tide_settings, member)
#define A_TIME(least) "a time from " least " to 596h, such as 500ms, 30s or 2min"

static const struct setting table[] = {
	{"iface", "FI_TIDE_IFACE", "The network interfaces to use",
	 "a list of interface names, such as eth0,ib0 or ^docker0, that leaves at least one of "
	 "this host's",
	 NULL, parse_interfaces, FIELD(iface)},
	{"transports", "FI_TIDE_TRANSPORTS", "The transports to use", transports_expected, "all",
	 parse_transports, FIELD(transports)},
	{"port_range", "FI_TIDE_PORT_RANGE", "The TCP ports that endpoints listen on",
	 "a range of ports from 1 to 65535, the lower first, such as 5000-5255", "any",
	 parse_port_range, FIELD(ports)},
	{"announce", "FI_TIDE_ANNOUNCE", "Where peers reach this host through a NAT",
	 "an address or a host name that resolves to one other than loopback, and perhaps the "
	 "ports that lead to the port "
	 "range, such as 192.0.2.7 or 192.0.2.7:30000-30255",
	 "none", parse_announcement, FIELD(announcement)},
	{"firewall_addr", "FI_TIDE_FIREWALL_ADDR",
	 "Whether peers on other hosts are told not to dial this one", "yes or no", "no",
	 parse_switch, FIELD(firewalled)},
	{"link_ping_ms", "FI_TIDE_LINK_PING_MS", "How often an idle link is pinged", A_TIME("1ms"),
	 "30s", parse_positive_time, FIELD(ping_ms)},
	{"link_timeout_ms", "FI_TIDE_LINK_TIMEOUT_MS",
	 "How long a peer may be silent before its link is resumed or reset",
	 A_TIME("1ms") ", or 0 for ever", "60s", parse_time, FIELD(link_timeout_ms)},
	{"connect_timeout_ms", "FI_TIDE_CONNECT_TIMEOUT_MS",
	 "How long a send waits for an address to answer", A_TIME("1ms"), "30s",
	 parse_positive_time, FIELD(connect_timeout_ms)},
	{"linger_ms", "FI_TIDE_LINGER_MS",
	 "How long closing an endpoint waits for completed sends to reach their peers", A_TIME("0"),
	 "10s", parse_time, FIELD(linger_ms)},
	{"mr_cache_max", "FI_TIDE_MR_CACHE_MAX",
	 "The memory that a process may keep registered for RDMA between transfers",
	 "a size, such as 64MB or 1.5GiB, or 0 for none", "16GiB", parse_size, FIELD(mr_cache_max)},
	{"links_max", "FI_TIDE_LINKS_MAX",
	 "How many links an endpoint keeps before it closes idle ones",
	 "a whole number, or 0 for what ulimit -n allows", "0", parse_count, FIELD(links_max)},
	{"watch_peers", "FI_TIDE_WATCH_PEERS",
	 "Whether a directed receive fails if its peer is dead or never answers", "yes or no", "no",
	 parse_switch, FIELD(watch_peers)},
	{"unexpected_max", "FI_TIDE_UNEXPECTED_MAX",
	 "The memory that each receive context may spend on unexpected messages",
	 "a size, such as 65536, 64MB or 1.5GiB", "512MiB", parse_size, FIELD(unexpected_max)},
	{"passive_targets", "FI_TIDE_PASSIVE_TARGETS",
	 "Whether RMA and atomics are served at once while the target makes no call", "yes or no",
	 "yes", parse_switch, FIELD(passive_targets)},
	{"encrypt", "FI_TIDE_ENCRYPT",
	 "Whether links over the network are encrypted, which needs an authorization key",
	 "yes or no", "no", parse_switch, FIELD(encrypt)},
};

static void expect_more(const char *text)
{
	strncat(transports_expected, text,
		sizeof(transports_expected) - strlen(transports_expected) - 1);
}

static void learn_transports(const char *const *names)
{
	transport_names = names;
	transports_expected[0] = '\0';
	expect_more("a list out of ");
	for (transport_count = 0; names[transport_count]; transport_count++) {
		if (transport_count)
			expect_more(names[transport_count + 1] ? ", " : " and ");
		expect_more(names[transport_count]);
	}
	expect_more(", such as shm,tcp or ^verbs, that leaves at least one");
}

/* Each is declared a string, because libfabric's own parsing of numbers checks nothing. */
void tide_settings_define(const char *const *transports)
{
	learn_transports(transports);
	for (size_t i = 0; i < tide_count(table); i++)
		fi_param_define(&tide_provider, table[i].name, FI_PARAM_STRING,
				"%s: %s (default: %s)", table[i].help, table[i].expected,
				table[i].preset ? table[i].preset : "all");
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

/* Makes text from the environment fit on one line, with nothing in it that a terminal obeys. */
static struct shown show(const char *text, size_t length)
{
	struct shown shown = {""};
	char *end = shown.text;

	for (size_t i = 0; i < tide_min(length, SHOWN_MAX); i++) {
		unsigned char byte = (unsigned char) text[i];

		if (byte >= ' ' && byte <= '~')
			*end++ = (char) byte;
		else
			end += snprintf(end, sizeof("\\xff"), "\\x%02x", byte);
	}
	if (length > SHOWN_MAX)
		memcpy(end, "...", sizeof("..."));
	return shown;
}

static int read_setting(const struct setting *setting, struct tide_settings *settings)
{
	static atomic_bool alerted[tide_count(table)];
	void *field = (char *) settings + setting->offset;
	char *text = NULL;
	int ret;

	if (fi_param_get_str(&tide_provider, setting->name, &text) || !text ||
	    tide_parse_is_empty(text)) {
		ret = setting->preset ? setting->parse(setting->preset, field) : 0;
		assert(!ret);
		return ret;
	}
	ret = setting->parse(text, field);
	if (ret == -FI_EINVAL)
		tide_alert_once(&alerted[setting - table], "%s=\"%s\" is refused: expected %s",
				setting->variable, show(text, strlen(text)).text,
				setting->expected);
	return ret;
}

/* The key is taken byte for byte, and not through fi_param_get, which logs what it reads. */
static int read_auth_key(struct tide_settings *settings)
{
	const char *key = getenv(KEY_VARIABLE);
	const char *fault;

	if (!key)
		return 0;
	fault = tide_auth_key_fault(strlen(key));
	if (fault) {
		tide_alert(KEY_VARIABLE " is refused: %s", fault);
		return -FI_EINVAL;
	}
	settings->auth_key_size = strlen(key);
	memcpy(settings->auth_key, key, settings->auth_key_size);
	return 0;
}

static bool assigns(const char *entry, const char *variable)
{
	size_t length = strlen(variable);

	return !strncmp(entry, variable, length) && entry[length] == '=';
}

static bool assigns_a_setting(const char *entry)
{
	for (size_t i = 0; i < tide_count(table); i++) {
		if (assigns(entry, table[i].variable))
			return true;
	}
	return assigns(entry, KEY_VARIABLE);
}

/*
 * An unknown name does not stop tide, because it may be meant for a later release on another host
 * of the job. Its value is not shown, because it may be the key.
 */
static void point_out_unknown_names(void)
{
	for (char **entry = environ; entry && *entry; entry++) {
		if (!strncasecmp(*entry, PREFIX, strlen(PREFIX)) && !assigns_a_setting(*entry))
			tide_alert("%s is not a setting and has no effect; \"fi_info -e -g TIDE\" "
				   "lists the settings",
				   show(*entry, strcspn(*entry, "=")).text);
	}
}

static int check_announced_ports(const struct tide_settings *settings)
{
	unsigned count = tide_port_count(settings->announcement.ports);

	if (!count || count == tide_port_count(settings->ports))
		return 0;
	tide_alert("FI_TIDE_ANNOUNCE is refused: FI_TIDE_PORT_RANGE must be set to as many ports "
		   "as it names (%u)",
		   count);
	return -FI_EINVAL;
}

int tide_settings_read(struct tide_settings *settings)
{
	int ret;

	memset(settings, 0, sizeof(*settings));
	point_out_unknown_names();
	ret = read_auth_key(settings);
	/* Reading goes on after a refusal, so that one run shows every value that needs mending. */
	for (size_t i = 0; i < tide_count(table); i++) {
		int error = read_setting(&table[i], settings);

		ret = ret ? ret : error;
	}
#ifndef HAVE_LIBSODIUM
	if (settings->encrypt) {
		tide_alert("FI_TIDE_ENCRYPT is refused: tide was built without libsodium");
		return -FI_EINVAL;
	}
#endif
	return ret ? ret : check_announced_ports(settings);
}
