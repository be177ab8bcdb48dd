/* Binds queues and counters to where operations are reported. With the domain's lock held. */
#ifndef TIDE_API_BINDINGS_H
#define TIDE_API_BINDINGS_H

#include "api/domain.h"
#include "proto/core/op.h"

/* `sender` or `receiver` is NULL for an object that has no such side. A failure binds nothing. */
int tide_bind_reporting(struct tide_domain *domain, struct tide_sender *sender,
			struct tide_receiver *receiver, struct fid *other, uint64_t flags);

/* A receiver with no counter of its own takes the one that is bound to its context, if any. */
void tide_bind_context_counter(struct tide_receiver *receiver);

void tide_unbind_sender(struct tide_sender *sender);
void tide_unbind_receiver(struct tide_receiver *receiver);
void tide_unbind_counter(struct tide_counter **counter);

bool tide_sender_reports(const struct tide_sender *sender);
bool tide_receiver_reports(const struct tide_receiver *receiver);

#endif
