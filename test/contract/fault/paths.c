/* The linker's --wrap puts these in front of the provider's own functions. */
#include "contract/fault/paths.h"

#include <assert.h>
#include <linux/membarrier.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/rma/target.h"
#include "proto/rx/fastpath.h"
#include "proto/rx/post.h"
#include "proto/tx/tx.h"

#define WRAPPED(name) __typeof__(name) __real_##name, __wrap_##name

WRAPPED(epoll_wait);
WRAPPED(syscall);
WRAPPED(tide_arrival_take_frame);
WRAPPED(tide_fastpath_receive);
WRAPPED(tide_fastpath_take_message);
WRAPPED(tide_recv_post);
WRAPPED(tide_target_serve);
WRAPPED(tide_tx_submit);

struct path_counts tide_test_path_counts;

int __wrap_epoll_wait(int set, struct epoll_event *events, int count, int timeout_ms)
{
	tide_test_path_counts.epoll_waits++;
	return __real_epoll_wait(set, events, count, timeout_ms);
}

/* The provider makes two calls this way: userfaultfd has one argument, and membarrier three. */
long __wrap_syscall(long number, ...)
{
	int words[3] = {0};
	va_list arguments;

	assert(number == SYS_membarrier || number == SYS_userfaultfd);
	va_start(arguments, number);
	for (size_t i = 0; i < (number == SYS_membarrier ? 3 : 1); i++)
		words[i] = va_arg(arguments, int);
	va_end(arguments);
	if (number == SYS_membarrier && words[0] == MEMBARRIER_CMD_PRIVATE_EXPEDITED)
		tide_test_path_counts.process_barriers++;
	else if (number == SYS_membarrier && words[0] != MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED)
		tide_test_path_counts.other_barriers++;
	return __real_syscall(number, words[0], words[1], words[2]);
}

int __wrap_tide_tx_submit(struct tide_op *op)
{
	tide_test_path_counts.general_sends++;
	return __real_tide_tx_submit(op);
}

int __wrap_tide_recv_post(struct tide_srx *srx, struct tide_recv *recv, fi_addr_t source)
{
	tide_test_path_counts.general_posts++;
	return __real_tide_recv_post(srx, recv, source);
}

bool __wrap_tide_arrival_take_frame(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
				    const struct tide_frame *frame, const uint8_t *payload,
				    struct tide_search *search)
{
	tide_test_path_counts.general_arrivals++;
	return __real_tide_arrival_take_frame(conn, rx_ctx, frame, payload, search);
}

bool __wrap_tide_fastpath_receive(struct tide_conn *conn, const struct tide_frame *frame,
				  const void *payload, struct tide_search *search)
{
	bool taken = __real_tide_fastpath_receive(conn, frame, payload, search);

	tide_test_path_counts.single_fast_arrivals += taken;
	return taken;
}

bool __wrap_tide_fastpath_take_message(struct tide_conn *conn,
				       const volatile struct tide_record *record, uint32_t kind)
{
	bool taken = __real_tide_fastpath_take_message(conn, record, kind);

	tide_test_path_counts.single_fast_arrivals += taken;
	return taken;
}

bool __wrap_tide_target_serve(struct tide_conn *conn, struct tide_rx_ctx *rx_ctx,
			      const struct tide_frame *frame, const uint8_t *payload)
{
	tide_test_path_counts.general_accesses++;
	return __real_tide_target_serve(conn, rx_ctx, frame, payload);
}
