#include "transport/verbs/device.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "util/buffer.h"
#include "util/log.h"
#include "util/memory.h"
#include "util/process.h"

#define BUFFERS_MIN 16
#define BUFFERS_MAX 256
#define BANKS_MAX 128 /* for more pairs than this, the device is opened again */
#define SEND_DEPTH_MIN 8
#define SEND_DEPTH_MAX 64 /* besides the reads */
#define SPARE_RINGS_MAX 8
#define TYPE_2_WINDOWS (IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B)

/* The receive buffers take at most this fraction of the limit on locked memory. */
#define LOCKED_SHARE 4

int tide_verbs_lock_failure(int error)
{
	static atomic_flag said = ATOMIC_FLAG_INIT;

	/* Every long transfer may get here, so even the log has it only once. */
	if ((error == ENOMEM || error == EPERM) && tide_lock_limit() != RLIM_INFINITY &&
	    !atomic_flag_test_and_set(&said))
		tide_alert("cannot lock memory for RDMA: the memlock limit (ulimit -l) is %ju KiB",
			   (uintmax_t) (tide_lock_limit() / TIDE_KIB));
	return error ? -error : -EIO;
}

/* The cache's idle pins give way to the memory that a link cannot do without. */
struct ibv_mr *tide_verbs_register_own(struct tide_verbs_device *device, void *base, size_t size)
{
	struct ibv_mr *mr;

	do
		mr = ibv_reg_mr(device->pd, base, size, IBV_ACCESS_LOCAL_WRITE);
	while (!mr && errno == ENOMEM && device->pins.count &&
	       tide_pin_cache_shrink(&device->pins));
	if (!mr)
		errno = -tide_verbs_lock_failure(errno);
	return mr;
}

static void unpin(struct tide_pinned *pinned)
{
	if (pinned->mr)
		ibv_dereg_mr(pinned->mr);
	if (pinned->bytes != MAP_FAILED)
		munmap(pinned->bytes, pinned->size);
	free(pinned);
}

/* Kept from a forked child, or copy-on-write could leave the device with the child's pages. */
static struct tide_pinned *map(size_t size)
{
	struct tide_pinned *pinned = calloc(1, sizeof(*pinned));

	if (!pinned)
		return NULL;
	pinned->size = size;
	pinned->bytes =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pinned->bytes != MAP_FAILED && !madvise(pinned->bytes, size, MADV_DONTFORK))
		return pinned;
	unpin(pinned);
	return NULL;
}

static int pin(struct tide_verbs_device *device, size_t size, struct tide_pinned **result)
{
	struct tide_pinned *pinned = map(size);
	int ret;

	if (!pinned)
		return -ENOMEM;
	pinned->mr = tide_verbs_register_own(device, pinned->bytes, size);
	if (pinned->mr) {
		*result = pinned;
		return 0;
	}
	ret = -errno;
	unpin(pinned);
	return ret;
}

struct tide_pinned *tide_verbs_take_ring(struct tide_verbs_device *device)
{
	struct tide_pinned *ring =
		tide_list_first(&device->spare_rings, struct tide_pinned, member);

	if (ring)
		tide_list_unlink(&ring->member);
	else
		pin(device, TIDE_VERBS_RING_SIZE, &ring);
	return ring;
}

void tide_verbs_return_ring(struct tide_verbs_device *device, struct tide_pinned *ring)
{
	if (tide_list_length(&device->spare_rings) == SPARE_RINGS_MAX)
		unpin(ring);
	else /* at the front, since it is the likeliest to be in the cache */
		tide_list_append(device->spare_rings.next, &ring->member);
}

int tide_verbs_post_buffers(struct tide_verbs_device *device, const uint32_t *indices, size_t count)
{
	struct ibv_recv_wr requests[TIDE_VERBS_BATCH], *refused;
	struct ibv_sge parts[TIDE_VERBS_BATCH];
	uint32_t key = device->srq ? device->buffers->mr->lkey : 0;

	for (size_t i = 0; i < count; i++) {
		parts[i] = (struct ibv_sge){(uintptr_t) tide_verbs_buffer(device, indices[i]),
					    TIDE_VERBS_SEND_MAX, key};
		requests[i] = (struct ibv_recv_wr){.wr_id = indices[i],
						   .next = i + 1 < count ? &requests[i + 1] : NULL,
						   .sg_list = &parts[i],
						   .num_sge = 1};
	}
	if (!device->srq)
		return tide_verbs_post_to_banks(device, requests, count);
	return count ? -ibv_post_srq_recv(device->srq, requests, &refused) : 0;
}

/* On a device that has no such event, senders wait until this process drives progress. */
void tide_verbs_watch_buffers(struct tide_verbs_device *device)
{
	ibv_modify_srq(device->srq, &(struct ibv_srq_attr){.srq_limit = device->buffer_count / 4},
		       IBV_SRQ_LIMIT);
}

void tide_verbs_adopt_fd(int fd)
{
	fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK);
	tide_fd_adopt(fd);
}

/* The connection manager's messages have one byte for the number of reads. */
static void choose_depths(struct tide_verbs_device *device, const struct ibv_device_attr *limits)
{
	uint64_t requests = tide_min((uint64_t) limits->max_qp_wr, (uint64_t) limits->max_cqe);
	uint64_t reads =
		tide_min((uint64_t) limits->max_qp_rd_atom, (uint64_t) limits->max_qp_init_rd_atom);
	uint64_t parts = tide_min((uint64_t) limits->max_sge, (uint64_t) limits->max_sge_rd);

	device->read_depth = (uint32_t) tide_min(reads, tide_min(requests / 4, UINT8_MAX - 1));
	device->parts_max = (uint32_t) tide_max(1, tide_min(parts, TIDE_BUFFER_PARTS));
	device->send_depth = (uint32_t) tide_min(SEND_DEPTH_MAX + device->read_depth, requests);
}

static void count_buffers(struct tide_verbs_device *device, const struct ibv_device_attr *limits)
{
	uint64_t affordable = tide_lock_limit() / LOCKED_SHARE / TIDE_VERBS_SEND_MAX;
	uint64_t buffers = tide_max(BUFFERS_MIN, tide_min(affordable, BUFFERS_MAX));

	if (limits->max_srq && limits->max_srq_wr >= BUFFERS_MIN) {
		buffers = tide_min(buffers, (uint64_t) limits->max_srq_wr);
		device->buffer_count = (uint32_t) tide_min(buffers, (uint64_t) limits->max_cqe);
	} else if (limits->max_qp_wr >= TIDE_VERBS_BANK) {
		device->bank_count = (uint32_t) tide_min(BANKS_MAX, (uint64_t) limits->max_cqe /
									    TIDE_VERBS_BANK);
		device->buffer_count = device->bank_count * TIDE_VERBS_BANK;
	}
}

int tide_verbs_query_limits(struct tide_verbs_device *device)
{
	struct ibv_device_attr limits;
	struct ibv_port_attr port;
	int ret = ibv_query_device(device->context, &limits);

	if (ret)
		return -ret;
	count_buffers(device, &limits);
	choose_depths(device, &limits);
	device->fork_safe = ibv_is_fork_initialized() != IBV_FORK_DISABLED;
	device->can_export = device->fork_safe && (limits.device_cap_flags & TYPE_2_WINDOWS);
	device->read_max = UINT32_MAX;
	for (unsigned number = 1; number <= limits.phys_port_cnt; number++) {
		if (!ibv_query_port(device->context, (uint8_t) number, &port) && port.max_msg_sz)
			device->read_max = (uint32_t) tide_min(device->read_max, port.max_msg_sz);
	}
	if (device->context->device->transport_type != IBV_TRANSPORT_IB || !limits.max_qp_rd_atom ||
	    !limits.max_qp_init_rd_atom || device->buffer_count < BUFFERS_MIN ||
	    device->send_depth < SEND_DEPTH_MIN || device->read_max < TIDE_VERBS_SEND_MAX)
		return -EOPNOTSUPP;
	return 0;
}

static int make_queues(struct tide_verbs_device *device)
{
	device->pd = ibv_alloc_pd(device->context);
	if (!device->pd)
		return -errno;
	device->channel = ibv_create_comp_channel(device->context);
	if (!device->channel)
		return -errno;
	tide_verbs_adopt_fd(device->channel->fd);
	device->recv_cq = ibv_create_cq(device->context, (int) device->buffer_count, &device->armed,
					device->channel, 0);
	return device->recv_cq ? 0 : tide_verbs_lock_failure(errno);
}

static int make_shared_queue(struct tide_verbs_device *device)
{
	struct ibv_srq_init_attr srq = {.attr = {.max_wr = device->buffer_count, .max_sge = 1}};
	int ret;

	device->srq = ibv_create_srq(device->pd, &srq);
	if (!device->srq)
		return tide_verbs_lock_failure(errno);
	ret = pin(device, device->buffer_count * TIDE_VERBS_SEND_MAX, &device->buffers);
	for (uint32_t index = 0; index < device->buffer_count && !ret; index++)
		ret = tide_verbs_post_buffers(device, &index, 1);
	if (!ret)
		tide_verbs_watch_buffers(device);
	return ret;
}

static int make_banks(struct tide_verbs_device *device)
{
	device->banks = calloc(device->bank_count, sizeof(*device->banks));
	device->buffers = map(device->buffer_count * TIDE_VERBS_SEND_MAX);
	return device->banks && device->buffers ? 0 : -ENOMEM;
}

/* With one ring from the start, every transfer can go on however little else can be locked. */
static int make_ring(struct tide_verbs_device *device)
{
	struct tide_pinned *ring = NULL;
	int ret = pin(device, TIDE_VERBS_RING_SIZE, &ring);

	if (ring)
		tide_verbs_return_ring(device, ring);
	return ret;
}

int tide_verbs_device_open(struct tide_verbs_device *device, struct ibv_device *hardware)
{
	int ret;

	tide_list_init(&device->spare_rings);
	device->context = ibv_open_device(hardware);
	if (!device->context)
		return tide_verbs_lock_failure(errno);
	tide_fd_adopt(device->context->cmd_fd);
	tide_verbs_adopt_fd(device->context->async_fd);
	ret = tide_verbs_query_limits(device);
	if (!ret)
		ret = make_queues(device);
	if (!ret)
		ret = device->bank_count ? make_banks(device) : make_shared_queue(device);
	return ret ? ret : make_ring(device);
}

/*
 * Once a device has been removed, every call here may fail. Closing the context frees the kernel's
 * objects all the same, but the channel counts the queues that were not destroyed, and stays open.
 */
void tide_verbs_device_close(struct tide_verbs_device *device)
{
	if (!device->context)
		return;
	if (device->srq)
		ibv_destroy_srq(device->srq);
	if (device->recv_cq)
		ibv_destroy_cq(device->recv_cq);
	if (device->channel) {
		tide_fd_disown(device->channel->fd);
		if (ibv_destroy_comp_channel(device->channel))
			close(device->channel->fd);
	}
	free(device->banks);
	if (device->buffers)
		unpin(device->buffers);
	tide_list_each(struct tide_pinned, ring, &device->spare_rings, member)
		unpin(ring);
	if (device->pd)
		ibv_dealloc_pd(device->pd);
	tide_fd_disown(device->context->async_fd);
	tide_fd_disown(device->context->cmd_fd);
	ibv_close_device(device->context);
}
