/* Memory registration. Only memory that peers are to reach needs it. */
#ifndef TIDE_API_MR_H
#define TIDE_API_MR_H

#include "api/domain.h"

extern struct fi_ops_mr *tide_mr_ops;

int tide_mr_map_raw(const struct fi_mr_map_raw *map);

#endif
