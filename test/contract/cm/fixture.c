#include "contract/cm/fixture.h"

#include <string.h>

struct call {
	union name name;
	struct fi_info *request;
	size_t size;
	int result;
	uint8_t data[KIB];
};

static int call_with(struct node *node, step_fn *step, struct call call)
{
	CHECK_TRUE(call.size <= sizeof(call.data));
	payload_fill(call.data, call.size, call.size);
	node_call(node, step, &call, sizeof(call));
	return call.result;
}

static void listen_step(struct node *node, void *unused)
{
	(void) unused;
	CHECK_OK(fi_passive_ep(node->fabric, node->info, &node->listener, NULL));
	CHECK_OK(fi_pep_bind(node->listener, &node->eq->fid, 0));
	CHECK_OK(fi_listen(node->listener));
	node_name(node, &node->listener->fid);
}

struct node *cm_listen(struct node *server)
{
	node_call(server, listen_step, NULL, 0);
	return server;
}

static void connect_step(struct node *node, void *argument)
{
	struct call *call = argument;

	call->result = fi_connect(node->ep, &call->name, call->data, call->size);
}

int cm_connect(struct node *client, const union name *name, size_t size)
{
	return call_with(client, connect_step, (struct call){.name = *name, .size = size});
}

static void accept_step(struct node *node, void *argument)
{
	struct call *call = argument;

	call->result = fi_accept(node->ep, call->data, call->size);
}

int cm_accept(struct node *server, size_t size)
{
	return call_with(server, accept_step, (struct call){.size = size});
}

static void reject_step(struct node *node, void *argument)
{
	struct call *call = argument;

	call->result = fi_reject(node->listener, node->info->handle, call->data, call->size);
}

int cm_reject(struct node *server, size_t size)
{
	return call_with(server, reject_step, (struct call){.size = size});
}

static void shutdown_step(struct node *node, void *call)
{
	((struct call *) call)->result = fi_shutdown(node->ep, 0);
}

int cm_shutdown(struct node *node)
{
	return call_with(node, shutdown_step, (struct call){0});
}

static void close_step(struct node *node, void *unused)
{
	(void) unused;
	if (node->ep)
		CLOSE(node->ep);
	else
		CHECK_OK(fi_close(node->info->handle));
}

void cm_close(struct node *node)
{
	node_call(node, close_step, NULL, 0);
}

static void expect_data(struct site site, const uint8_t *data, size_t got, size_t size)
{
	check_equal_at(site, "the size of the data", (int64_t) got, (int64_t) size);
	if (!payload_matches(data, size, size))
		fail_at(site, "the connection data was changed");
}

static struct fi_info *expect_entry(struct site site, struct node *node, uint32_t type, fid_t fid,
				    size_t size)
{
	const struct event *event = expect_event_at(site, node, type);
	struct fi_eq_cm_entry entry;

	memcpy(&entry, event->bytes, sizeof(entry));
	if (entry.fid != fid)
		fail_at(site, "the event is about another object");
	expect_data(site, event->bytes + sizeof(entry), event->size - sizeof(entry), size);
	return entry.info;
}

void expect_cm_at(struct site site, struct node *node, uint32_t type, size_t size)
{
	expect_entry(site, node, type, &node->ep->fid, size);
}

void expect_refusal_at(struct site site, struct node *client, size_t size)
{
	const struct event *event = expect_event_at(site, client, CM_ERROR);

	check_equal_at(site, "the error", event->err, FI_ECONNREFUSED);
	CHECK_TRUE(event->fid == &client->ep->fid);
	expect_data(site, event->bytes, event->size, size);
}

static void adopt_step(struct node *node, void *call)
{
	fi_freeinfo(node->info);
	node->info = ((struct call *) call)->request;
	CHECK_TRUE(node->info && node->info->handle);
}

void cm_take_request(struct node *server, struct node *node, size_t size)
{
	struct fi_info *request =
		expect_entry(HERE, server, FI_CONNREQ, &server->listener->fid, size);

	call_with(node, adopt_step, (struct call){.request = request});
}

static void endpoint_step(struct node *node, void *unused)
{
	struct fid_ep *ep;

	(void) unused;
	CHECK_OK(fi_endpoint(node->domain, node->info, &ep, node));
	node_enable(node, ep);
}

void cm_make_endpoint(struct node *node)
{
	node_call(node, endpoint_step, NULL, 0);
}

void cm_complete(struct pair pair)
{
	CHECK_OK(cm_accept(pair.peer, 7));
	expect_cm(pair.self, FI_CONNECTED, 7);
	expect_cm(pair.peer, FI_CONNECTED, 0);
}

struct pair cm_advance(struct node *client, struct node *server, enum cm_stage stage)
{
	struct pair pair = {client, server->listener ? server : cm_listen(server)};

	CHECK_OK(cm_connect(client, &server->name, 5));
	cm_take_request(server, server, 5);
	if (stage >= CM_ENDPOINT_MADE)
		cm_make_endpoint(server);
	if (stage >= CM_CONNECTED)
		cm_complete(pair);
	return pair;
}
