/* fi_tide_stat: finds a process's domains, asks each for a report, and prints them. */
#ifndef STAT_H
#define STAT_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/socket.h>
#include <sys/types.h>
#include <sys/un.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Prints one line on standard error, and exits with 1. */
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* reallocarray that cannot fail. */
void *resize(void *array, size_t count, size_t size);

/* process.c: what /proc tells. */

struct domain {
	struct sockaddr_un name;
	socklen_t name_size;
};

/* Dies unless the process is there, is this user's, and is not stopped. */
void check_process(pid_t pid);

/* Returns how many there are. The caller frees the array. */
size_t find_domains(pid_t pid, struct domain **domains);

/* ask.c */

struct text {
	char *bytes; /* with a zero after them */
	size_t size;
};

/* Appends the domain's report, which is empty if the domain has been closed meanwhile. */
void ask(pid_t pid, const struct domain *domain, unsigned timeout_s, struct text *text);

/* report.c: a report, split in place. */

#define FIELDS_MAX 32

struct field {
	const char *name;
	const char *value; /* NULL for none */
};

struct record {
	const char *kind;
	size_t count;
	struct field fields[FIELDS_MAX];
};

/* An endpoint's own record, and the `count` about it that follow. */
struct endpoint {
	const struct record *self;
	size_t count;
};

struct report {
	struct record *records;
	struct endpoint *endpoints;
	size_t count; /* of the endpoints */
};

/* Returns false for text that is no report. Either way, the caller frees both arrays. */
bool parse_report(struct text *text, struct report *report);

/* NULL if the record has none. */
const char *value_of(const struct record *record, const char *name);
bool is_kind(const struct record *record, const char *kind);

/* print.c */

void print_tables(const struct report *report);
void print_json(pid_t pid, const struct report *report);

#endif
