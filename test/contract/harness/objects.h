/* Opens and closes a node's libfabric objects, and reads its queues, in the node's own process. */
#ifndef HARNESS_OBJECTS_H
#define HARNESS_OBJECTS_H

#include "contract/harness/node.h"

void objects_open(struct node *node);
void objects_close(struct node *node);

/* Whether there was anything to read. */
bool objects_poll(struct node *node);

#endif
