#include "shm.h"

#include <string.h>

#include "abi/manual.h"

static void open_domain(struct shm *shm)
{
	struct fi_info *hints = fi_allocinfo();

	CHECK_TRUE(hints);
	hints->caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV;
	hints->ep_attr->type = FI_EP_RDM;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR;
	/* Or shm takes two locks of its own in both orders, which ThreadSanitizer reports. */
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->fabric_attr->prov_name = strdup("shm");
	CHECK_OK(fi_getinfo(TEST_VERSION, NULL, NULL, 0, hints, &shm->info));
	fi_freeinfo(hints);
	CHECK_OK(fi_fabric(shm->info->fabric_attr, &shm->fabric, NULL));
	CHECK_OK(fi_domain(shm->fabric, shm->info, &shm->domain, NULL));
	CHECK_OK(fi_av_open(shm->domain, &(struct fi_av_attr){0}, &shm->av, NULL));
}

/* `owner` is NULL for a sender. */
static void open_shm(struct shm *shm, const struct owner *owner)
{
	struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED};
	size_t size = sizeof(shm->name);

	open_domain(shm);
	CHECK_OK(fi_endpoint(shm->domain, shm->info, &shm->ep, NULL));
	if (owner) {
		CHECK_OK(import_into(shm->domain, owner->srx, owner->cq, &shm->srx, &shm->cq));
		CHECK_OK(fi_ep_bind(shm->ep, &shm->srx->fid, 0));
	} else {
		CHECK_OK(fi_cq_open(shm->domain, &attr, &shm->cq, NULL));
	}
	CHECK_OK(fi_ep_bind(shm->ep, &shm->av->fid, 0));
	CHECK_OK(fi_ep_bind(shm->ep, &shm->cq->fid, FI_TRANSMIT | FI_RECV));
	CHECK_OK(fi_enable(shm->ep));
	CHECK_OK(fi_getname(&shm->ep->fid, shm->name, &size));
}

static void close_shm(struct shm *shm)
{
	CLOSE(shm->ep);
	CLOSE(shm->srx);
	CLOSE(shm->cq);
	CLOSE(shm->av);
	CLOSE(shm->domain);
	CLOSE(shm->fabric);
	fi_freeinfo(shm->info);
	shm->info = NULL;
}

void scene_open(struct scene *scene, struct config config)
{
	*scene = (struct scene){.owner = owner_of(owner_node(config))};
	scene->node = scene->owner.node;
	open_shm(&scene->feeder, &scene->owner);
}

void scene_close_feeder(struct scene *scene)
{
	if (!scene->feeder.ep)
		return;
	close_shm(&scene->feeder);
	owner_close(&scene->owner);
}

void scene_close(struct scene *scene)
{
	scene_close_feeder(scene);
	for (size_t i = 0; i < scene->sender_count; i++)
		close_shm(&scene->senders[i]);
}

struct shm *scene_add_unknown_peer(struct scene *scene)
{
	struct shm *sender = &scene->senders[scene->sender_count++];

	CHECK_TRUE(scene->sender_count <= SENDERS_MAX);
	open_shm(sender, NULL);
	CHECK_EQ(fi_av_insert(sender->av, scene->feeder.name, 1, &(fi_addr_t){0}, 0, NULL), 1);
	return sender;
}

void scene_introduce(struct scene *scene, struct shm *sender, fi_addr_t index)
{
	CHECK_OK(introduce(scene->node->srx, index, scene->feeder.av, sender->name,
			   &sender->at_feeder));
}

struct shm *scene_add_sender(struct scene *scene, fi_addr_t index)
{
	struct shm *sender = scene_add_unknown_peer(scene);

	owner_enrol(&scene->owner, index);
	scene_introduce(scene, sender, index);
	return sender;
}

static void drive_sender(struct shm *sender)
{
	struct fi_cq_tagged_entry entry;
	ssize_t count = fi_cq_read(sender->cq, &entry, 1);

	CHECK(count == 1 || count == -FI_EAGAIN, "a send over shm failed");
	sender->unfinished -= count == 1 && entry.flags & FI_SEND;
}

static void drive_feeder(struct scene *scene)
{
	if (scene->feeder.cq && !scene->feeder.held)
		CHECK_OK(fi_cq_read(scene->feeder.cq, NULL, 0));
}

void scene_drive(struct scene *scene)
{
	drive_feeder(scene);
	for (size_t i = 0; i < scene->sender_count; i++) {
		if (!scene->senders[i].held)
			drive_sender(&scene->senders[i]);
	}
}

static ssize_t try_send(struct shm *sender, struct op *op)
{
	const struct xfer *xfer = &op->xfer;

	if (xfer->untagged)
		return fi_send(sender->ep, op->buffer, xfer->size, NULL, 0, NULL);
	if (xfer->flags & FI_REMOTE_CQ_DATA)
		return fi_tsenddata(sender->ep, op->buffer, xfer->size, NULL, xfer->data, 0,
				    xfer->tag, NULL);
	return fi_tsend(sender->ep, op->buffer, xfer->size, NULL, 0, xfer->tag, NULL);
}

void shm_post(struct scene *scene, struct shm *sender, struct xfer xfer)
{
	struct op *op = op_new(scene->node, OP_SEND, xfer);
	struct deadline deadline = deadline_in(DEADLINE_MS);
	ssize_t ret;

	while ((ret = try_send(sender, op)) == -FI_EAGAIN) {
		scene_drive(scene);
		deadline_check(HERE, &deadline, "room for a send over shm");
	}
	CHECK_OK(ret);
	sender->unfinished++;
}

void shm_send(struct scene *scene, struct shm *sender, struct xfer xfer)
{
	shm_post(scene, sender, xfer);
	drive_feeder(scene);
}

struct op *scene_finish(struct scene *scene, struct op *op)
{
	SCENE_AWAIT(scene, op->done);
	return op;
}
