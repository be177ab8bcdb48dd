/* Untagged and tagged messages, in send.c and receive.c. An untagged message has the tag 0. */
#ifndef TIDE_API_MSG_H
#define TIDE_API_MSG_H

#include "api/context.h"

/* No device registers a message up to this size, so the fast paths carry no descriptor. */
#define TIDE_SHORT_MAX TIDE_FRAME_PAYLOAD_MAX

/* The type of the function in that slot of one of libfabric's tables. */
#define TIDE_OP_TYPE(table, slot) __typeof__(*((struct table *) NULL)->slot)

TIDE_OP_TYPE(fi_ops_msg, recv) tide_msg_recv;
TIDE_OP_TYPE(fi_ops_msg, recvv) tide_msg_recvv;
TIDE_OP_TYPE(fi_ops_msg, recvmsg) tide_msg_recvmsg;
TIDE_OP_TYPE(fi_ops_msg, send) tide_msg_send;
TIDE_OP_TYPE(fi_ops_msg, sendv) tide_msg_sendv;
TIDE_OP_TYPE(fi_ops_msg, sendmsg) tide_msg_sendmsg;
TIDE_OP_TYPE(fi_ops_msg, inject) tide_msg_inject;
TIDE_OP_TYPE(fi_ops_msg, senddata) tide_msg_senddata;
TIDE_OP_TYPE(fi_ops_msg, injectdata) tide_msg_injectdata;

TIDE_OP_TYPE(fi_ops_tagged, recv) tide_tagged_recv;
TIDE_OP_TYPE(fi_ops_tagged, recvv) tide_tagged_recvv;
TIDE_OP_TYPE(fi_ops_tagged, recvmsg) tide_tagged_recvmsg;
TIDE_OP_TYPE(fi_ops_tagged, send) tide_tagged_send;
TIDE_OP_TYPE(fi_ops_tagged, sendv) tide_tagged_sendv;
TIDE_OP_TYPE(fi_ops_tagged, sendmsg) tide_tagged_sendmsg;
TIDE_OP_TYPE(fi_ops_tagged, inject) tide_tagged_inject;
TIDE_OP_TYPE(fi_ops_tagged, senddata) tide_tagged_senddata;
TIDE_OP_TYPE(fi_ops_tagged, injectdata) tide_tagged_injectdata;

#endif
