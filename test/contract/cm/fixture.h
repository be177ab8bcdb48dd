/* Connected endpoints. A server is a node that listens, and whose endpoint is made on request. */
#ifndef CM_FIXTURE_H
#define CM_FIXTURE_H

#include "contract/harness/fixture.h"

#define CM_CAPS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_MULTI_RECV)
#define CM_CONFIG(...) CONFIG(.type = FI_EP_MSG, .caps = CM_CAPS, __VA_ARGS__)
#define CM_CLIENT CM_CONFIG(.bare = false)
#define CM_SERVER CM_CONFIG(.bare = true)

/* The error event's type, as expect_event takes it. */
#define CM_ERROR 0

/* Each runs in the node's process. Connection data is the payload whose seed is its size. */
struct node *cm_listen(struct node *server);
int cm_connect(struct node *client, const union name *name, size_t size);
int cm_accept(struct node *server, size_t size);
int cm_reject(struct node *server, size_t size);
int cm_shutdown(struct node *node);

/* Closes the endpoint, or else the request that it would be made from. */
void cm_close(struct node *node);

/* Waits for a request with that much data at the server, and makes it the node's info. */
void cm_take_request(struct node *server, struct node *node, size_t size);

/* Makes the node's endpoint from its request. */
void cm_make_endpoint(struct node *node);

/* The node's next event must be about its endpoint, and carry that much data. */
void expect_cm_at(struct site site, struct node *node, uint32_t type, size_t size);
#define expect_cm(node, type, size) expect_cm_at(HERE, node, type, size)
void expect_refusal_at(struct site site, struct node *client, size_t size);
#define expect_refusal(client, size) expect_refusal_at(HERE, client, size)

/* How far a connection has come. In the pair, `self` is the client and `peer` the server. */
enum cm_stage {
	CM_REQUESTED,
	CM_ENDPOINT_MADE,
	CM_CONNECTED
};
struct pair cm_advance(struct node *client, struct node *server, enum cm_stage stage);

/* Takes a connection from CM_ENDPOINT_MADE to CM_CONNECTED. */
void cm_complete(struct pair pair);

#endif
