/* A ring that goes cold loses no record, even one whose writer has missed the change. */
#include <criterion/criterion.h>

#include "progress/service.h"
#include "transport/iface.h"
#include "transport/shm/shm.h"

static unsigned delivered;

static bool deliver(struct tide_sink *sink, const struct tide_frame *frame, const void *payload)
{
	(void) sink;
	(void) frame;
	(void) payload;
	delivered++;
	return true;
}

static bool take_no_line(struct tide_sink *sink, const volatile struct tide_record *record)
{
	(void) sink;
	(void) record;
	return false;
}

static bool take_no_batch(struct tide_sink *sink, struct tide_ring_reader *reader)
{
	(void) sink;
	(void) reader;
	return false;
}

Test(cooling, a_record_that_shows_only_after_the_reader_has_let_go_is_found)
{
	static struct tide_ring ring;
	static struct tide_service service;
	static struct tide_progress progress;
	static struct tide_iface all = {.progress = &progress};
	static struct tide_sink sink = {
		.deliver = deliver, .take_line = take_no_line, .take_batch = take_no_batch};
	static struct tide_shm shm = {.channel = {.sink = &sink, .progress = &progress}};
	struct tide_shm_iface *iface = tide_shm_iface_of(&all);

	tide_clock_init(&service.clock);
	tide_progress_init(&progress, &service, true, false);
	tide_ring_writer_init(&shm.writer, &ring);
	tide_ring_reader_init(&shm.reader, &ring);
	cr_assert_eq(tide_shm_iface_add(iface, &shm), 0);
	shm.writer.bell = iface->bell;
	tide_shm_iface_start(&shm);
	tide_shm_commit(&shm, tide_shm_record(&shm, (struct tide_frame){0}), "");
	tide_progress_poll(&progress);
	cr_assert(delivered == 1 && tide_ring_is_polled(&shm.writer));
	cr_assert_not(shm.pace.rests_until, "a link's first record was taken for a burst");

	/* The writer has seen that just now, and so rings no bell. */
	cr_assert(iface->poller.arm(&iface->poller));
	tide_ring_commit(&shm.writer, tide_shm_record(&shm, (struct tide_frame){0}), "");
	cr_assert_not(tide_progress_poll(&progress));

	tide_timers_run(&progress.timers, tide_progress_now(&progress) + 2);
	tide_progress_poll(&progress);
	cr_assert_eq(delivered, 2);
	tide_shm_iface_remove(&shm);
	tide_shm_iface_destroy(&all);
}
