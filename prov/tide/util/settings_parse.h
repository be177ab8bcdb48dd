/*
 * Reads the values of settings as people type them: in either case, and with blanks and stray
 * quotes around them. Each function returns 0 and stores the value, or returns -FI_EINVAL.
 */
#ifndef TIDE_UTIL_SETTINGS_PARSE_H
#define TIDE_UTIL_SETTINGS_PARSE_H

#include "util/base.h"

#define TIDE_PADDING " \t\r\n\"'"

/* Whether the text has nothing in it but blanks and quotes. */
bool tide_parse_is_empty(const char *text);

/* "1", "yes", "true" or "on"; or "0", "no", "false" or "off". */
int tide_parse_switch(const char *text, bool *on);

/* A whole number of milliseconds, up to INT32_MAX: "250", "500ms", "1.5 s", "2min" or "1h". */
int tide_parse_time(const char *text, uint32_t *ms);

/* A whole number with no unit. */
int tide_parse_count(const char *text, uint64_t *count);

/* A number of bytes, up to INT64_MAX: "4096", "64M", "64 MB" or "1.5GiB". Units step by 1024. */
int tide_parse_size(const char *text, uint64_t *bytes);

/*
 * A list has commas or blanks between its words. As in FI_PROVIDER, a ^ before the first word
 * means all but the words listed. Returns a bit for each of `names` that the list allows, of
 * which there must be at least one.
 */
int tide_parse_choices(const char *text, const char *const *names, size_t count, unsigned *chosen);

/*
 * Turns a list of interfaces into the host's own names for those that it allows, with commas.
 * It must allow at least one that the host has. Also fails if the host's cannot be listed.
 */
int tide_parse_interfaces(const char *text, char *names, size_t size);

#endif
