/* The frames' bytes, and the inbox that cuts a stream into frames. */
#include <criterion/criterion.h>

#include "proto/core/mr.h"
#include "proto/rma/arithmetic.h"
#include "transport/stream/inbox.h"
#include "unit/golden.h"

#define EPOCH 0xe7

/* Position, sequence, length, type to epoch, credit, id, tag and data; then the payload. */
#define GOLDEN_TAGGED                                                                              \
	"44332211 00000000 03000000 020903e7 80010000 05000000 0807060504030201 f8f7f6f5f4f3f2f1 "
#define GOLDEN_IDLE                                                                                \
	"45332211 01000000 00000000 000000e7 00000000 00000000 0000000000000000 0000000000000000 "
#define GOLDEN_DATA                                                                                \
	"46332211 02000000 05000000 081000e7 80010000 06000000 0000000000000000 0200000000000000 "
#define GOLDEN_STREAM GOLDEN_TAGGED "616263 " GOLDEN_IDLE GOLDEN_DATA "68656c6c6f"

static const struct tide_frame tagged = {
	.position = 0x11223344,
	.length = 3,
	.type = TIDE_FRAME_TAGGED,
	.flags = TIDE_FRAME_CQ_DATA | TIDE_FRAME_FIN_ON_MATCH,
	.context = 3,
	.epoch = EPOCH,
	.credit = 384,
	.id = 5,
	.tag = 0x0102030405060708,
	.data = 0xf1f2f3f4f5f6f7f8,
};

TestSuite(frame, .timeout = 60);

Test(frame, golden_header)
{
	expect_golden(&tagged, sizeof(tagged), GOLDEN_TAGGED);
}

Test(frame, golden_types_and_flags)
{
	static const uint8_t types[TIDE_FRAME_TYPES] = {
		TIDE_FRAME_IDLE,    TIDE_FRAME_MESSAGE, TIDE_FRAME_TAGGED, TIDE_FRAME_WRITE,
		TIDE_FRAME_READ,    TIDE_FRAME_ATOMIC,	TIDE_FRAME_FLUSH,  TIDE_FRAME_CTS,
		TIDE_FRAME_DATA,    TIDE_FRAME_FIN,	TIDE_FRAME_ABORT,  TIDE_FRAME_CREDIT,
		TIDE_FRAME_REMOVED, TIDE_FRAME_RETIRE,	TIDE_FRAME_READY,  TIDE_FRAME_STAY,
		TIDE_FRAME_BYE,
	};
	static const uint8_t flags[] = {TIDE_FRAME_CQ_DATA,	   TIDE_FRAME_RTS,
					TIDE_FRAME_FIN_ON_ARRIVAL, TIDE_FRAME_FIN_ON_MATCH,
					TIDE_FRAME_READ_RESPONSE,  TIDE_FRAME_AHEAD,
					TIDE_FRAME_FIN_EARLY,	   TIDE_FRAME_PROVISIONAL};

	expect_golden(types, sizeof(types), "00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f 10");
	expect_golden(flags, sizeof(flags), "01 02 04 08 10 20 40 80");
}

Test(frame, golden_request_for_remote_memory)
{
	const union tide_rma_form form = {{.rma_iov_count = 1,
					   .kind = TIDE_ATOMIC_COMPARE,
					   .op = FI_CSWAP,
					   .datatype = FI_UINT64}};
	const struct tide_rma_iov span = {.address = 0x1000, .size = 8, .key = 0x0102030405060708};

	expect_golden(&form, sizeof(uint32_t), "01 02 0c 07");
	expect_golden(&span, sizeof(span), "0010000000000000 0800000000000000 0807060504030201");
}

Test(frame, golden_short_form)
{
	const union tide_rma_form form = {
		.tag = tide_rma_short_form(TIDE_ATOMIC_COMPARE, FI_CSWAP, FI_UINT64, 8)};
	const struct tide_rma_start start = {.address = 0x1000, .key = 0x0102030405060708};

	expect_golden(&form, sizeof(form), "00 02 0c 07 08000000");
	cr_assert(!form.rma_iov_count && form.kind == TIDE_ATOMIC_COMPARE && form.op == FI_CSWAP &&
		  form.datatype == FI_UINT64 && form.size == 8);
	expect_golden(&start, sizeof(start), "0010000000000000 0807060504030201");
}

/* An inbox, and a layer above it that keeps what it is given. */
struct reader {
	struct tide_progress progress;
	struct tide_sink sink;
	struct tide_channel channel;
	struct tide_pool stages;
	struct tide_inbox inbox;
	bool in_place;
	size_t requests;
	struct tide_frame request;
	char payload[8];
	char data[8];
};

static bool deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload)
{
	struct reader *reader = tide_container(sink, struct reader, sink);

	if (frame->type != TIDE_FRAME_DATA) {
		reader->requests++;
		reader->request = *frame;
		memcpy(reader->payload, payload, frame->length);
	} else if (payload) {
		memcpy(reader->data + frame->data, payload, frame->length);
	}
	return true;
}

static bool place(struct tide_sink *sink, const struct tide_frame *frame, struct tide_buffer *to)
{
	struct reader *reader = tide_container(sink, struct reader, sink);

	tide_buffer_set(to, reader->data + frame->data, frame->length);
	return reader->in_place;
}

static void start(struct reader *reader, bool in_place)
{
	*reader = (struct reader){
		.sink = {.deliver = deliver, .place = place},
		.channel = {.epoch = EPOCH, .sink = &reader->sink, .progress = &reader->progress},
		.inbox = {.channel = &reader->channel, .stages = &reader->stages},
		.in_place = in_place,
		.data = "..",
	};
	tide_list_init(&reader->progress.tasks);
	tide_task_init(&reader->sink.task, NULL);
	tide_pool_init(&reader->stages, TIDE_STAGE_SIZE, 0);
}

static void feed(struct reader *reader, const uint8_t *bytes, size_t size, size_t per_read)
{
	while (size && !reader->channel.stopped) {
		struct tide_read_plan plan;
		size_t got = 0;

		if (!tide_inbox_prepare(&reader->inbox, &plan))
			cr_assert_fail("out of memory");
		for (const struct iovec *part = plan.parts; part < plan.parts + plan.count;
		     part++) {
			size_t piece = tide_min(part->iov_len, tide_min(size, per_read) - got);

			memcpy(part->iov_base, bytes + got, piece);
			got += piece;
		}
		tide_inbox_fill(&reader->inbox, &plan, got);
		bytes += got;
		size -= got;
	}
	tide_inbox_clear(&reader->inbox);
}

Test(frame, a_golden_stream_reads_the_same_however_it_is_cut)
{
	uint8_t bytes[GOLDEN_MAX];
	size_t size = golden_bytes(bytes, GOLDEN_STREAM);

	for (size_t per_read = 1; per_read <= size; per_read++) {
		for (int in_place = 0; in_place <= 1; in_place++) {
			struct reader reader;

			start(&reader, in_place);
			feed(&reader, bytes, size, per_read);
			cr_assert(!reader.channel.stopped && reader.requests == 1 &&
					  !memcmp(&reader.request, &tagged, sizeof(tagged)) &&
					  !strcmp(reader.payload, "abc") &&
					  !strcmp(reader.data, "..hello") &&
					  reader.inbox.received == size &&
					  reader.inbox.peer_received == 0x11223346,
				  "%zu bytes at a time", per_read);
		}
	}
}

Test(frame, another_epoch_a_gap_or_an_absurd_length_stops_the_channel)
{
	struct tide_frame frames[] = {tagged, tagged, tagged, tagged};

	frames[0].epoch--;
	frames[1].sequence++;
	frames[2].length = TIDE_FRAME_PAYLOAD_MAX + 1;
	frames[3].type = TIDE_FRAME_DATA;
	frames[3].length = TIDE_FRAME_DATA_MAX + 1;
	for (size_t i = 0; i < tide_count(frames); i++) {
		uint8_t bytes[sizeof(tagged) + 3] = {0};
		struct reader reader;

		memcpy(bytes, &frames[i], sizeof(frames[i]));
		start(&reader, false);
		feed(&reader, bytes, sizeof(bytes), sizeof(bytes));
		cr_expect(reader.channel.stopped && reader.channel.fault, "case %zu", i);
		cr_expect(tide_progress_has_tasks(&reader.progress), "case %zu", i);
		cr_expect_eq(reader.requests, 0, "case %zu", i);
	}
}
