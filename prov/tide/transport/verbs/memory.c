/* A device's registration cache. */
#include <sys/mman.h>
#include <unistd.h>

#include "transport/verbs/qp.h"

/* A piece of a transfer takes at most this fraction of the limit on locked memory. */
#define PIECE_SHARE 16
#define PIECE_MIN (512 * TIDE_KIB)

/* And a grant or a one-sided access, this fraction. */
#define ACCESS_SHARE 8

static void *register_pages(struct tide_pin_cache *cache, void *base, size_t size)
{
	struct tide_verbs_device *device = tide_container(cache, struct tide_verbs_device, pins);

	/* Pages that were pinned only for reading would be left behind by a later write. */
	return ibv_reg_mr(device->pd, base, size,
			  IBV_ACCESS_LOCAL_WRITE | (device->can_export ? IBV_ACCESS_MW_BIND : 0));
}

static void deregister_pages(void *mr)
{
	ibv_dereg_mr(mr);
}

static void sweep(struct tide_watch *watch, uint32_t events)
{
	(void) events;
	tide_pin_cache_sweep(&tide_container(watch, struct tide_verbs_device, stale_pins)->pins);
}

/*
 * After ibv_fork_init a child lacks whatever is registered, so then nothing may stay so. Old
 * versions of libibverbs go on hiding pages even where they say that it is unneeded. That splits
 * the mapping, which mremap tells with EFAULT; it cannot succeed, since the third page is in its
 * way.
 */
static bool hides_pages_from_child(struct tide_verbs_device *device)
{
	size_t page = (size_t) sysconf(_SC_PAGESIZE);
	struct ibv_mr *mr;
	void *pages;
	bool hides;

	if (ibv_is_fork_initialized() != IBV_FORK_UNNEEDED)
		return true;
	pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (pages == MAP_FAILED)
		return true;
	mr = ibv_reg_mr(device->pd, pages, page, IBV_ACCESS_LOCAL_WRITE);
	hides = !mr || (mremap(pages, 2 * page, 3 * page, 0) == MAP_FAILED && errno == EFAULT);
	if (mr)
		ibv_dereg_mr(mr);
	munmap(pages, 3 * page);
	return hides;
}

int tide_verbs_open_pins(struct tide_verbs_device *device)
{
	struct tide_iface *all = device->iface->all;
	bool may_keep = all->settings->mr_cache_max && !hides_pages_from_child(device);
	uint64_t share = tide_lock_limit() / PIECE_SHARE / PIECE_MIN * PIECE_MIN;

	device->piece_max = (uint32_t) tide_max(PIECE_MIN, tide_min(share, TIDE_FRAME_DATA_MAX));
	device->access_max = (uint32_t) tide_min(tide_lock_limit() / ACCESS_SHARE,
						 tide_min(device->read_max, TIDE_SLICE_MAX));
	device->pins =
		(struct tide_pin_cache){.pin = register_pages,
					.unpin = deregister_pages,
					.regions = all->regions,
					.bytes_max = may_keep ? all->settings->mr_cache_max : 0};
	device->stale_pins.ready = sweep;
	tide_pin_cache_open(&device->pins);
	if (!device->pins.monitor)
		return 0;
	return tide_reactor_watch(&all->progress->control, &device->stale_pins,
				  device->pins.stale_flag, EPOLLIN);
}

void tide_verbs_close_pins(struct tide_verbs_device *device)
{
	if (!device->pins.pin)
		return;
	tide_reactor_forget(&device->iface->all->progress->control, &device->stale_pins);
	tide_pin_cache_close(&device->pins);
}

struct tide_pin *tide_verbs_pin(struct tide_verbs_device *device, struct iovec range,
				const void *mr_desc)
{
	struct tide_pin *pin = tide_pin_get(&device->pins, range.iov_base, range.iov_len, mr_desc);

	if (!pin)
		tide_verbs_lock_failure(errno);
	return pin;
}

/* A halted pair ends the registrations that it was using, so that the device surely lets go. */
void tide_verbs_unpin(struct tide_verbs *verbs, struct tide_pin *pin)
{
	if (verbs->failed)
		tide_pin_discard(&verbs->device->pins, pin);
	else
		tide_pin_put(&verbs->device->pins, pin);
}

void tide_verbs_forget_region(struct tide_iface *all, const struct tide_region *region)
{
	struct tide_verbs_iface *iface = all->state[TIDE_VERBS];

	if (atomic_load(&region->granted)) {
		tide_list_each(struct tide_verbs, verbs, &iface->pairs, of_iface)
			tide_verbs_revoke_grants(verbs, region);
	}
	tide_list_each(struct tide_verbs_device, device, &iface->devices, member)
		tide_pin_cache_forget_region(&device->pins, region);
}
