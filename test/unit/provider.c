/* The name under which the code being tested logs and reads its settings. */
#include "util/log.h"

struct fi_provider tide_provider = {.name = "tide"};
