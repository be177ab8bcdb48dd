#include "util/log.h"

#include <stdarg.h>
#include <stdio.h>

void tide_alert_once(atomic_bool *alerted, const char *format, ...)
{
	va_list arguments;
	char text[512];

	va_start(arguments, format);
	(void) vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	if (!atomic_exchange(alerted, true))
		(void) fprintf(stderr, "tide: %s\n", text);
	tide_warn(CORE, "%s\n", text);
}
