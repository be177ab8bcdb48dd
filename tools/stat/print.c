#include <stdio.h>
#include <string.h>

#include "stat.h"

#define COLUMNS_MAX 16

struct column {
	const char *title;
	const char *field;
	const char *none; /* in place of a value; "-" unless given */
};

/* The records of one kind: a table, or an array in JSON. */
static const struct section {
	const char *kind;
	const char *array;
	const char *title;
	struct column columns[COLUMNS_MAX];
} sections[] = {
	{"peer",
	 "peers",
	 NULL,
	 {{.title = "PEER", .field = "address"},
	  {.title = "INDEX", .field = "index"},
	  {.title = "STATE", .field = "state"},
	  {.title = "PATH", .field = "path"},
	  {.title = "TXCRED", .field = "tx_credits"},
	  {.title = "RXCRED", .field = "rx_credits"},
	  {.title = "QUEUED", .field = "tx_queued"},
	  {.title = "POSTED", .field = "rx_posted"},
	  {.title = "UNEXP", .field = "rx_unexpected"},
	  {.title = "MATCHED", .field = "rx_matched"},
	  {.title = "SENT", .field = "tx_messages"},
	  {.title = "RCVD", .field = "rx_messages"}}},
	{"receive",
	 "receives",
	 "Oldest posted receives",
	 {{.title = "FROM", .field = "address", .none = "any"},
	  {.title = "INDEX", .field = "index"},
	  {.title = "CONTEXT", .field = "context"},
	  {.title = "TAG", .field = "tag"},
	  {.title = "IGNORE", .field = "ignore"},
	  {.title = "BYTES", .field = "size"}}},
	{"message",
	 "messages",
	 "Oldest unexpected messages",
	 {{.title = "FROM", .field = "address"},
	  {.title = "INDEX", .field = "index"},
	  {.title = "CONTEXT", .field = "context"},
	  {.title = "TAG", .field = "tag"},
	  {.title = "BYTES", .field = "size"}}},
};

/* The endpoint's next record of the section's kind. Start with its own; NULL after the last. */
static const struct record *next_in(const struct endpoint *endpoint, const struct section *section,
				    const struct record *record)
{
	while (record++ < endpoint->self + endpoint->count) {
		if (is_kind(record, section->kind))
			return record;
	}
	return NULL;
}

/* A value for people, who need no "fi_sockaddr_in://" before each address. */
static const char *shown(const struct record *record, const char *field, const char *none)
{
	const char *value = value_of(record, field);
	const char *scheme_end = value ? strstr(value, "://") : NULL;

	if (!value)
		return none ? none : "-";
	return scheme_end ? scheme_end + strlen("://") : value;
}

/* The row of no record is the titles. */
static const char *cell(const struct record *record, const struct column *column)
{
	return record ? shown(record, column->field, column->none) : column->title;
}

static void widen(int *widths, const struct column *columns, const struct record *record)
{
	for (size_t i = 0; columns[i].title; i++) {
		int width = (int) strlen(cell(record, &columns[i]));

		widths[i] = width > widths[i] ? width : widths[i];
	}
}

static void print_row(const int *widths, const struct column *columns, const struct record *record)
{
	printf("  %-*s", widths[0], cell(record, columns));
	for (size_t i = 1; columns[i].title; i++)
		printf(" %*s", widths[i], cell(record, &columns[i]));
	putchar('\n');
}

static void print_table(const struct endpoint *endpoint, const struct section *section)
{
	const struct record *first = next_in(endpoint, section, endpoint->self);
	int widths[COLUMNS_MAX] = {0};

	if (!first)
		return;
	widen(widths, section->columns, NULL);
	for (const struct record *row = first; row; row = next_in(endpoint, section, row))
		widen(widths, section->columns, row);
	if (section->title)
		printf("\n  %s:\n", section->title);
	print_row(widths, section->columns, NULL);
	for (const struct record *row = first; row; row = next_in(endpoint, section, row))
		print_row(widths, section->columns, row);
}

void print_tables(const struct report *report)
{
	for (size_t i = 0; i < report->count; i++) {
		const struct record *self = report->endpoints[i].self;

		printf("%sEndpoint %s (%s, %s, %s receive context): %s posted, %s unexpected\n",
		       i ? "\n" : "", shown(self, "address", NULL), shown(self, "type", NULL),
		       shown(self, "state", NULL), shown(self, "rx_context", NULL),
		       shown(self, "rx_posted", NULL), shown(self, "rx_unexpected", NULL));
		for (size_t s = 0; s < COUNT_OF(sections); s++)
			print_table(&report->endpoints[i], &sections[s]);
	}
}

/* parse_report has let through nothing that would need an escape. */
static void print_members(const struct record *record)
{
	for (size_t i = 0; i < record->count; i++) {
		const char *value = record->fields[i].value;

		printf("%s\"%s\": ", i ? ", " : "", record->fields[i].name);
		if (!value)
			printf("null");
		else if (value[strspn(value, "0123456789")])
			printf("\"%s\"", value);
		else
			printf("%s", value);
	}
}

static void print_array(const struct endpoint *endpoint, const struct section *section)
{
	const struct record *first = next_in(endpoint, section, endpoint->self);

	printf(",\n   \"%s\": [", section->array);
	for (const struct record *item = first; item; item = next_in(endpoint, section, item)) {
		printf("%s\n    {", item == first ? "" : ",");
		print_members(item);
		putchar('}');
	}
	putchar(']');
}

void print_json(pid_t pid, const struct report *report)
{
	printf("{\"pid\": %d, \"endpoints\": [", pid);
	for (size_t i = 0; i < report->count; i++) {
		printf("%s\n  {", i ? "," : "");
		print_members(report->endpoints[i].self);
		for (size_t s = 0; s < COUNT_OF(sections); s++)
			print_array(&report->endpoints[i], &sections[s]);
		putchar('}');
	}
	puts("]}");
}
