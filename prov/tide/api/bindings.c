#include "api/bindings.h"

#include "api/cq.h"

#define COUNTED (FI_SEND | FI_READ | FI_WRITE | FI_RECV | FI_REMOTE_READ | FI_REMOTE_WRITE)

static int bind_cq(struct tide_sender *sender, struct tide_receiver *receiver, struct tide_cq *cq,
		   uint64_t flags)
{
	uint64_t completion = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;

	if (flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION))
		return -FI_EBADFLAGS;
	sender = flags & FI_TRANSMIT ? sender : NULL;
	receiver = flags & FI_RECV ? receiver : NULL;
	if ((!sender && !receiver) || (sender && sender->cq) || (receiver && receiver->cq))
		return -FI_EINVAL;
	if (sender) {
		sender->cq = cq;
		sender->completion = completion;
		cq->users++;
	}
	if (receiver) {
		receiver->cq = cq;
		receiver->completion = completion;
		cq->users++;
	}
	return 0;
}

static int bind_counter(struct tide_sender *sender, struct tide_receiver *receiver,
			struct tide_counter *counter, uint64_t flags)
{
	struct tide_counter **places[] = {
		sender && flags & FI_SEND ? &sender->sends : NULL,
		sender && flags & FI_READ ? &sender->reads : NULL,
		sender && flags & FI_WRITE ? &sender->writes : NULL,
		receiver && flags & FI_RECV ? &receiver->counter : NULL,
		receiver && flags & FI_REMOTE_READ ? &receiver->remote_reads : NULL,
		receiver && flags & FI_REMOTE_WRITE ? &receiver->remote_writes : NULL,
	};

	if (flags & ~COUNTED)
		return -FI_EBADFLAGS;
	for (size_t i = 0; i < tide_count(places); i++) {
		if (places[i] && *places[i])
			return -FI_EINVAL;
	}
	for (size_t i = 0; i < tide_count(places); i++) {
		if (places[i]) {
			*places[i] = counter;
			counter->users++;
		}
	}
	return 0;
}

int tide_bind_reporting(struct tide_domain *domain, struct tide_sender *sender,
			struct tide_receiver *receiver, struct fid *other, uint64_t flags)
{
	struct tide_cq *cq = other ? tide_cq_in(domain, other) : NULL;
	struct tide_counter *counter = other ? tide_counter_in(domain, other) : NULL;

	if (cq)
		return bind_cq(sender, receiver, cq, flags);
	return counter ? bind_counter(sender, receiver, counter, flags) : -FI_EINVAL;
}

void tide_bind_context_counter(struct tide_receiver *receiver)
{
	if (!receiver->counter && receiver->srx->own.counter)
		bind_counter(NULL, receiver, receiver->srx->own.counter, FI_RECV);
}

void tide_unbind_counter(struct tide_counter **counter)
{
	if (*counter)
		(*counter)->users--;
	*counter = NULL;
}

static void unbind_cq(struct tide_cq **cq)
{
	if (*cq)
		(*cq)->users--;
	*cq = NULL;
}

void tide_unbind_sender(struct tide_sender *sender)
{
	unbind_cq(&sender->cq);
	tide_unbind_counter(&sender->sends);
	tide_unbind_counter(&sender->reads);
	tide_unbind_counter(&sender->writes);
}

void tide_unbind_receiver(struct tide_receiver *receiver)
{
	unbind_cq(&receiver->cq);
	tide_unbind_counter(&receiver->counter);
	tide_unbind_counter(&receiver->remote_reads);
	tide_unbind_counter(&receiver->remote_writes);
}

bool tide_sender_reports(const struct tide_sender *sender)
{
	return sender->cq || sender->sends || sender->reads || sender->writes;
}

bool tide_receiver_reports(const struct tide_receiver *receiver)
{
	return receiver->cq || receiver->counter || receiver->remote_reads ||
	       receiver->remote_writes;
}
