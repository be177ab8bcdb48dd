/*
 * An MPI job that loses a rank in the middle of its traffic, and goes on without it. It needs the
 * fault tolerance (ULFM) of Open MPI 5; fi_tide(7) has the command.
 *
 * In each step the ranks share out a row of terms, and add their shares up again by the chosen
 * kind of traffic. Every rank checks every term, and at the end the sum of all steps.
 */
#define _POSIX_C_SOURCE 200809L

#include <inttypes.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <mpi.h>

#include <mpi-ext.h>

#ifndef OMPI_HAVE_MPI_EXT_FTMPI

int main(void)
{
	fputs("survive: this MPI has no ULFM; build with Open MPI 5\n", stderr);
	return 2;
}

#else

/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): it does not know MPI_Test. */

#define WORLD MPI_COMM_WORLD
#define EXPECT(condition) expect(condition, #condition, __LINE__)

#define PING_PERIOD 0.2 /* seconds */
#define STEP_PAUSE 0.1
#define LONGEST_NAP 0.01

enum {
	RANKS_MAX = 64
};

/* The words of a rank's window. */
enum {
	PING_WORD,
	STEP_COUNT,
	SHARES
};

struct traffic {
	const char *name;
	int terms;
	bool (*add_shares)(void);
};

static struct {
	const struct traffic *traffic;
	int signal, victim;
	double delay, seconds;
} options;

static struct {
	int64_t steps, sum;
} done;

static MPI_Comm comm;
static MPI_Win window;
static MPI_Request ping_request = MPI_REQUEST_NULL;
static int world_rank, world_size, rank, ranks, right, terms;
static int64_t *share, *row, *exposed;

static void expect(bool holds, const char *condition, int line)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d, line %d: expected %s\n", world_rank, line, condition);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static struct timespec to_timespec(double seconds)
{
	time_t whole = (time_t) seconds;

	return (struct timespec){whole, (long) ((seconds - (double) whole) * 1e9)};
}

static void nap(double seconds)
{
	struct timespec span = to_timespec(seconds);

	nanosleep(&span, NULL);
}

static bool rank_lost(void)
{
	MPI_Group failed;
	int count;

	MPIX_Comm_get_failed(comm, &failed);
	MPI_Group_size(failed, &count);
	MPI_Group_free(&failed);
	return count > 0;
}

/*
 * Open MPI learns of a frozen rank only when a transfer to it fails, and it heeds neither receives
 * nor short sends. So a rank that has to wait keeps reading a word of its neighbour's.
 */
static void ping(void)
{
	static int64_t word;
	int complete;

	if (MPI_Test(&ping_request, &complete, MPI_STATUS_IGNORE) == MPI_SUCCESS && complete)
		MPI_Rget(&word, 1, MPI_INT64_T, right, PING_WORD, 1, MPI_INT64_T, window,
			 &ping_request);
}

/* Waits without spinning. A loss revokes the communicator, which ends everybody's waits. */
static bool await(MPI_Request *request)
{
	double start = MPI_Wtime(), pinged = start;
	int complete, error;

	while ((error = MPI_Test(request, &complete, MPI_STATUS_IGNORE)) == MPI_SUCCESS &&
	       !complete) {
		double now = MPI_Wtime(), pause = (now - start) / 8;

		if (rank_lost()) {
			MPIX_Comm_revoke(comm);
		} else if (now - pinged > PING_PERIOD) {
			ping();
			pinged = now;
		}
		nap(pause < LONGEST_NAP ? pause : LONGEST_NAP);
	}
	if (error != MPI_SUCCESS)
		MPIX_Comm_revoke(comm);
	return error == MPI_SUCCESS;
}

static MPI_Aint place_of(int peer)
{
	return SHARES + (MPI_Aint) peer * terms;
}

static int64_t *share_of(int peer)
{
	return &exposed[place_of(peer)];
}

static void add_received_shares(void)
{
	memcpy(row, share, sizeof(*row) * (size_t) terms);
	for (int peer = 0; peer < ranks; peer++) {
		for (int i = 0; peer != rank && i < terms; i++)
			row[i] += share_of(peer)[i];
	}
}

static bool by_messages(void)
{
	MPI_Request requests[2 * RANKS_MAX];
	bool ok = true;
	int count = 0;

	for (int peer = 0; peer < ranks; peer++) {
		if (peer == rank)
			continue;
		requests[count] = requests[count + 1] = MPI_REQUEST_NULL;
		ok &= MPI_Irecv(share_of(peer), terms, MPI_INT64_T, peer, 0, comm,
				&requests[count++]) == MPI_SUCCESS;
		ok &= MPI_Isend(share, terms, MPI_INT64_T, peer, 0, comm, &requests[count++]) ==
		      MPI_SUCCESS;
	}
	for (int i = 0; i < count; i++)
		ok &= await(&requests[i]);
	add_received_shares();
	return ok;
}

static bool by_collective(void)
{
	MPI_Request request;

	return MPI_Iallreduce(share, row, terms, MPI_INT64_T, MPI_SUM, comm, &request) ==
		       MPI_SUCCESS &&
	       await(&request);
}

/* Open MPI's flush succeeds even if the target is dead, so only the list of failures can tell. */
static bool flush_and_meet(void)
{
	MPI_Request request;

	return MPI_Win_flush_all(window) == MPI_SUCCESS && !rank_lost() &&
	       MPI_Ibarrier(comm, &request) == MPI_SUCCESS && await(&request);
}

/* Each rank puts its share everywhere, reads one copy back, and counts the step next door. */
static bool by_one_sided(void)
{
	const int64_t one = 1;
	const MPI_Aint mine = place_of(rank);
	static int64_t counted;

	for (int peer = 0; peer < ranks; peer++) {
		if (peer != rank)
			MPI_Put(share, terms, MPI_INT64_T, peer, mine, terms, MPI_INT64_T, window);
	}
	if (!flush_and_meet())
		return false;
	MPI_Get(share_of(rank), terms, MPI_INT64_T, right, mine, terms, MPI_INT64_T, window);
	MPI_Fetch_and_op(&one, &counted, MPI_INT64_T, right, STEP_COUNT, MPI_SUM, window);
	add_received_shares();
	if (!flush_and_meet())
		return false;
	EXPECT(memcmp(share_of(rank), share, sizeof(*share) * (size_t) terms) == 0);
	EXPECT(counted == done.steps);
	return true;
}

static const struct traffic traffics[] = {
	{"short", 64, by_messages},
	{"long", 128 * 1024, by_messages},
	{"collective", 32 * 1024, by_collective},
	{"one-sided", 32 * 1024, by_one_sided},
	{NULL, 0, NULL},
};

/* The terms of all steps together are 1, 2, 3 and so on. */
static int64_t term(int i)
{
	return done.steps * terms + i + 1;
}

static bool step(void)
{
	for (int i = 0; i < terms; i++)
		share[i] = i % ranks == rank ? term(i) : 0;
	if (!options.traffic->add_shares())
		return false;
	for (int i = 0; i < terms; i++) {
		EXPECT(row[i] == term(i));
		done.sum += row[i];
	}
	done.steps++;
	return true;
}

static void create_window(void)
{
	MPI_Comm_rank(comm, &rank);
	MPI_Comm_size(comm, &ranks);
	right = (rank + 1) % ranks;
	exposed[STEP_COUNT] = done.steps;
	EXPECT(MPI_Win_create(exposed, place_of(ranks) * (MPI_Aint) sizeof(*exposed),
			      sizeof(*exposed), MPI_INFO_NULL, comm, &window) == MPI_SUCCESS);
	MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
	MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
}

static void end_access(void)
{
	MPI_Wait(&ping_request, MPI_STATUS_IGNORE);
	MPI_Win_flush_all(window);
	MPI_Win_unlock_all(window);
}

/* The survivors go on from the furthest step that any of them finished. */
static void recover(void)
{
	MPI_Comm survivors;

	MPIX_Comm_revoke(comm);
	/*
	 * The flush also waits for the reads by which Open MPI fetches long messages. It must come
	 * before the next receive, or Open MPI takes a read's failure for that receive's.
	 */
	end_access();
	EXPECT(MPIX_Comm_shrink(comm, &survivors) == MPI_SUCCESS);
	/* Only now is it certain that no survivor still uses the window. */
	MPI_Win_free(&window);
	MPI_Comm_free(&comm);
	comm = survivors;
	EXPECT(MPI_Allreduce(MPI_IN_PLACE, &done, 2, MPI_INT64_T, MPI_MAX, comm) == MPI_SUCCESS);
	create_window();
}

static void go_on(void)
{
	double end = MPI_Wtime() + options.seconds;
	MPI_Request request;
	int over;

	do {
		nap(STEP_PAUSE);
		EXPECT(step());
		over = MPI_Wtime() > end;
		MPI_Iallreduce(MPI_IN_PLACE, &over, 1, MPI_INT, MPI_LAND, comm, &request);
		EXPECT(await(&request));
	} while (!over);
}

/* The kernel sends the signal, so it can come at any instruction. */
static void arm_signal(void)
{
	struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = options.signal};
	struct itimerspec when = {.it_value = to_timespec(options.delay)};
	timer_t timer;

	EXPECT(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
	EXPECT(timer_settime(timer, 0, &when, NULL) == 0);
}

/* Returns the victim's process id on the victim's host, and 0 on any other. */
static int victim_pid(void)
{
	char here[MPI_MAX_PROCESSOR_NAME] = "", there[MPI_MAX_PROCESSOR_NAME];
	int pid = getpid(), length;

	MPI_Get_processor_name(here, &length);
	memcpy(there, here, sizeof(there));
	MPI_Bcast(there, sizeof(there), MPI_CHAR, options.victim, WORLD);
	MPI_Bcast(&pid, 1, MPI_INT, options.victim, WORLD);
	return strcmp(here, there) == 0 ? pid : 0;
}

static bool parse_number(const char *text, double *number)
{
	char *end;

	*number = strtod(text, &end);
	return end != text && !*end && *number >= 0 && *number < 1e6;
}

static bool parse_options(int argc, char **argv)
{
	double victim = world_size - 1, delay_ms = 50;

	if (argc < 4 || argc > 6 || !parse_number(argv[3], &options.seconds) ||
	    (argc > 4 && !parse_number(argv[4], &victim)) ||
	    (argc > 5 && !parse_number(argv[5], &delay_ms)))
		return false;
	for (options.traffic = traffics; options.traffic->name; options.traffic++) {
		if (strcmp(options.traffic->name, argv[1]) == 0)
			break;
	}
	if (strcmp(argv[2], "kill") == 0)
		options.signal = SIGKILL;
	if (strcmp(argv[2], "stop") == 0)
		options.signal = SIGSTOP;
	options.victim = (int) victim;
	options.delay = delay_ms / 1000 + 1e-6; /* A delay of 0 would disarm the timer. */
	return options.traffic->name && options.signal && options.victim < world_size &&
	       world_size >= 3 && world_size <= RANKS_MAX;
}

static int usage(void)
{
	if (world_rank == 0)
		fprintf(stderr,
			"usage: survive short|long|collective|one-sided kill|stop SECONDS "
			"[RANK [DELAY_MS]]\n"
			"Run it on 3 to %d ranks. RANK (the last) gets the signal after DELAY_MS "
			"(50),\nand the others go on for SECONDS after they have recovered.\n",
			RANKS_MAX);
	MPI_Finalize();
	return 2;
}

static void run(void)
{
	double start = MPI_Wtime(), recovered;
	int64_t steps_before, count;

	/* The first step shows that every rank has left the blocking calls, which cannot ping. */
	if (step() && world_rank == options.victim)
		arm_signal();
	while (step())
		continue;
	recover();
	recovered = MPI_Wtime();
	steps_before = done.steps;
	EXPECT(ranks == world_size - 1 && world_rank != options.victim);
	go_on();

	count = done.steps * terms;
	EXPECT(done.sum == count * (count + 1) / 2);
	if (rank == 0)
		printf("lost rank %d after %" PRId64 " steps, recovered at %.1f s, ran %" PRId64
		       " more\n",
		       options.victim, steps_before, recovered - start, done.steps - steps_before);
}

int main(int argc, char **argv)
{
	int pid;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &world_rank);
	MPI_Comm_size(WORLD, &world_size);
	if (!parse_options(argc, argv))
		return usage();
	terms = options.traffic->terms;
	share = calloc((size_t) terms, sizeof(*share));
	row = calloc((size_t) terms, sizeof(*row));
	exposed = calloc((size_t) place_of(world_size), sizeof(*exposed));
	EXPECT(share && row && exposed);
	pid = victim_pid();
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_dup(WORLD, &comm);
	create_window();

	run();

	end_access();
	MPI_Win_free(&window);
	MPI_Comm_free(&comm);
	MPI_Finalize();
	printf("rank %d has the right answer\n", world_rank);
	/* mpirun would wait for the frozen rank for ever. */
	if (options.signal == SIGSTOP && pid && rank == 0)
		kill(pid, SIGKILL);
	return 0;
}

/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

#endif
