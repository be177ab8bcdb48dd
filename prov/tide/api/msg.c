#include "api/msg.h"

TIDE_OPS(fi_ops_msg, tide_msg_ops) = {
	.recv = tide_msg_recv,
	.recvv = tide_msg_recvv,
	.recvmsg = tide_msg_recvmsg,
	.send = tide_msg_send,
	.sendv = tide_msg_sendv,
	.sendmsg = tide_msg_sendmsg,
	.inject = tide_msg_inject,
	.senddata = tide_msg_senddata,
	.injectdata = tide_msg_injectdata,
};

TIDE_OPS(fi_ops_tagged, tide_tagged_ops) = {
	.recv = tide_tagged_recv,
	.recvv = tide_tagged_recvv,
	.recvmsg = tide_tagged_recvmsg,
	.send = tide_tagged_send,
	.sendv = tide_tagged_sendv,
	.sendmsg = tide_tagged_sendmsg,
	.inject = tide_tagged_inject,
	.senddata = tide_tagged_senddata,
	.injectdata = tide_tagged_injectdata,
};
