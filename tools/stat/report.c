#include <stdlib.h>
#include <string.h>

#include "stat.h"

bool is_kind(const struct record *record, const char *kind)
{
	return !strcmp(record->kind, kind);
}

const char *value_of(const struct record *record, const char *name)
{
	for (size_t i = 0; i < record->count; i++) {
		if (!strcmp(record->fields[i].name, name))
			return record->fields[i].value;
	}
	return NULL;
}

/*
 * Returns 0 unless the text is whole lines, of characters that neither JSON nor a terminal takes
 * for anything else.
 */
static size_t count_lines(const struct text *text)
{
	size_t lines = 0;

	for (size_t i = 0; i < text->size; i++) {
		char c = text->bytes[i];

		if (c == '\n')
			lines++;
		else if (c < ' ' || c > '~' || c == '"' || c == '\\')
			return 0;
	}
	return text->size && text->bytes[text->size - 1] == '\n' ? lines : 0;
}

static bool parse_record(char *line, struct record *record)
{
	record->kind = strsep(&line, " ");
	for (record->count = 0; line; record->count++) {
		char *value = strsep(&line, " ");
		const char *name = strsep(&value, "=");

		if (!value || !*value || record->count == FIELDS_MAX)
			return false;
		record->fields[record->count] =
			(struct field){name, strcmp(value, "-") != 0 ? value : NULL};
	}
	return true;
}

bool parse_report(struct text *text, struct report *report)
{
	const size_t lines = count_lines(text);
	char *rest = text->bytes;

	*report = (struct report){0};
	if (!lines)
		return false;
	report->records = resize(NULL, lines, sizeof(*report->records));
	report->endpoints = resize(NULL, lines, sizeof(*report->endpoints));
	for (struct record *record = report->records; record < report->records + lines; record++) {
		if (!parse_record(strsep(&rest, "\n"), record))
			return false;
		if (is_kind(record, "endpoint"))
			report->endpoints[report->count++] = (struct endpoint){record, 0};
		else if (report->count)
			report->endpoints[report->count - 1].count++;
		else
			return false;
	}
	return true;
}
