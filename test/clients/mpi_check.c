/*
 * An MPI program that checks every byte it receives, on two ranks or more. Its parts reach the
 * things that an MPI asks of a provider: eager and long messages, order, wildcards, probes,
 * cancellation, truncation, RMA and atomics.
 */
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include <mpi.h>

#define WORLD MPI_COMM_WORLD
#define COUNT(array) ((int) (sizeof(array) / sizeof((array)[0])))
#define EXPECT(condition) expect(condition, #condition, __LINE__)

enum {
	KIB = 1024,
	MIB = 1024 * KIB,
	LONGEST = 32 * MIB + 3
};

/* On both sides of the sizes at which providers change protocol. */
static const int sizes[] = {
	0, 1, 8, 63, 64, 1000, 4097, 16 * KIB, 16 * KIB + 1, 64 * KIB, 64 * KIB + 1, MIB + 5,
};

static int rank, ranks, left, right;
static uint8_t *outgoing, *incoming;

static void expect(bool holds, const char *condition, int line)
{
	if (holds)
		return;
	fprintf(stderr, "rank %d, line %d: expected %s\n", rank, line, condition);
	MPI_Abort(WORLD, 1);
	exit(1);
}

static uint8_t pattern(int offset, int sender, int message)
{
	uint32_t mixed =
		(uint32_t) offset + 7919U * (uint32_t) sender + 104729U * (uint32_t) message;

	return (uint8_t) (mixed * 2654435761U >> 24);
}

static uint8_t *filled(uint8_t *buffer, int size, int message)
{
	for (int i = 0; i < size; i++)
		buffer[i] = pattern(i, rank, message);
	return buffer;
}

static bool intact(const uint8_t *buffer, int size, int sender, int message)
{
	for (int i = 0; i < size; i++) {
		if (buffer[i] != pattern(i, sender, message))
			return false;
	}
	return true;
}

static bool describes(const MPI_Status *status, int sender, int tag, int size)
{
	int count;

	MPI_Get_count(status, MPI_BYTE, &count);
	return status->MPI_SOURCE == sender && status->MPI_TAG == tag && count == size;
}

static void pass_right(int size, int tag)
{
	MPI_Status status;

	MPI_Sendrecv(filled(outgoing, size, tag), size, MPI_BYTE, right, tag, incoming, LONGEST,
		     MPI_BYTE, left, tag, WORLD, &status);
	EXPECT(describes(&status, left, tag, size));
	EXPECT(intact(incoming, size, left, tag));
}

static void every_size(void)
{
	for (int i = 0; i < COUNT(sizes); i++)
		pass_right(sizes[i], i);
}

static void long_messages(void)
{
	pass_right(LONGEST, 1);
}

static void synchronous_sends(void)
{
	for (int i = 0; i < COUNT(sizes); i++) {
		MPI_Request send;
		int done;

		MPI_Issend(filled(outgoing, sizes[i], i), sizes[i], MPI_BYTE, right, i, WORLD,
			   &send);
		MPI_Test(&send, &done, MPI_STATUS_IGNORE);
		EXPECT(!done); /* the receive is posted only after the barrier */
		MPI_Barrier(WORLD);
		MPI_Recv(incoming, sizes[i], MPI_BYTE, left, i, WORLD, MPI_STATUS_IGNORE);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		EXPECT(intact(incoming, sizes[i], left, i));
	}
}

/* Short and long messages wait unexpected; every other one is taken out of turn, by its tag. */
static void order(void)
{
	enum {
		MESSAGES = 120
	};
	MPI_Request sends[MESSAGES];
	MPI_Status statuses[MESSAGES];
	uint8_t *next = outgoing;

	for (int i = 0; i < MESSAGES; i++) {
		int size = sizes[i % COUNT(sizes)];

		MPI_Isend(filled(next, size, i), size, MPI_BYTE, right, i, WORLD, &sends[i]);
		next += size;
	}
	MPI_Barrier(WORLD);
	for (int turn = 0; turn < MESSAGES; turn++) {
		bool by_tag = turn < MESSAGES / 2;
		int i = by_tag ? MESSAGES - 1 - 2 * turn : 2 * turn - MESSAGES;
		int size = sizes[i % COUNT(sizes)];

		MPI_Recv(incoming, LONGEST, MPI_BYTE, left, by_tag ? i : MPI_ANY_TAG, WORLD,
			 &statuses[i]);
		EXPECT(describes(&statuses[i], left, i, size));
		EXPECT(intact(incoming, size, left, i));
	}
	MPI_Waitall(MESSAGES, sends, statuses);
}

static void wildcards(void)
{
	enum {
		EACH = 2000
	};
	int *seen;

	if (rank != 0) {
		for (int i = 0; i < EACH; i++)
			MPI_Send(filled(outgoing, i, i), i, MPI_BYTE, 0, i, WORLD);
		return;
	}
	seen = calloc((size_t) ranks, sizeof(*seen));
	EXPECT(seen != NULL);
	for (int i = 0; i < EACH * (ranks - 1); i++) {
		MPI_Status status;
		int due;

		MPI_Recv(incoming, EACH, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		EXPECT(status.MPI_SOURCE > 0 && status.MPI_SOURCE < ranks);
		due = seen[status.MPI_SOURCE]++;
		EXPECT(describes(&status, status.MPI_SOURCE, due, due));
		EXPECT(intact(incoming, due, status.MPI_SOURCE, due));
	}
	free(seen);
}

static void probes(void)
{
	for (int i = 0; i < COUNT(sizes); i++) {
		MPI_Request send;
		MPI_Message claimed;
		MPI_Status status;
		int found;

		MPI_Isend(filled(outgoing, sizes[i], i), sizes[i], MPI_BYTE, right, i, WORLD,
			  &send);
		MPI_Probe(MPI_ANY_SOURCE, i, WORLD, &status);
		EXPECT(describes(&status, left, i, sizes[i]));
		MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &claimed, &status);
		EXPECT(describes(&status, left, i, sizes[i]));
		MPI_Iprobe(left, i, WORLD, &found, &status);
		EXPECT(!found);
		MPI_Mrecv(incoming, sizes[i], MPI_BYTE, &claimed, &status);
		EXPECT(intact(incoming, sizes[i], left, i));
		MPI_Wait(&send, MPI_STATUS_IGNORE);
	}
}

static void cancellation(void)
{
	MPI_Request receive;
	MPI_Status status;
	int cancelled;

	MPI_Irecv(incoming, 8, MPI_BYTE, left, 1, WORLD, &receive);
	MPI_Cancel(&receive);
	MPI_Wait(&receive, &status);
	MPI_Test_cancelled(&status, &cancelled);
	EXPECT(cancelled);
	MPI_Barrier(WORLD);
	pass_right(8, 1);
}

static void truncation(void)
{
	enum {
		SENT = 200,
		ROOM = 100
	};
	const uint8_t guard = (uint8_t) ~pattern(ROOM, left, 1);
	MPI_Request send;
	int error;

	incoming[ROOM] = guard;
	MPI_Isend(filled(outgoing, SENT, 1), SENT, MPI_BYTE, right, 1, WORLD, &send);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Error_class(MPI_Recv(incoming, ROOM, MPI_BYTE, left, 1, WORLD, MPI_STATUS_IGNORE),
			&error);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	EXPECT(error == MPI_ERR_TRUNCATE);
	EXPECT(incoming[ROOM] == guard);
}

static void collectives(void)
{
	enum {
		TERMS = 100000
	};
	const int share = LONGEST / 8 / ranks;
	int64_t *terms = (void *) outgoing, *sums = (void *) incoming;

	for (int root = 0; root < ranks; root++) {
		MPI_Bcast(filled(incoming, MIB, 1), MIB, MPI_BYTE, root, WORLD);
		EXPECT(intact(incoming, MIB, root, 1));
	}

	for (int i = 0; i < TERMS; i++)
		terms[i] = (int64_t) i * (rank + 1);
	MPI_Allreduce(terms, sums, TERMS, MPI_INT64_T, MPI_SUM, WORLD);
	for (int i = 0; i < TERMS; i++)
		EXPECT(sums[i] == (int64_t) i * ranks * (ranks + 1) / 2);

	for (int peer = 0; peer < ranks; peer++)
		filled(&outgoing[peer * share], share, peer);
	MPI_Alltoall(outgoing, share, MPI_BYTE, incoming, share, MPI_BYTE, WORLD);
	for (int peer = 0; peer < ranks; peer++)
		EXPECT(intact(&incoming[peer * share], share, peer, rank));
}

static void put_and_get(void)
{
	uint8_t *exposed = calloc(2, MIB);
	MPI_Win window;

	EXPECT(exposed != NULL);
	MPI_Win_create(exposed, 2 * MIB, 1, MPI_INFO_NULL, WORLD, &window);
	for (int i = 0; i < COUNT(sizes); i++) {
		int size = sizes[i];

		MPI_Win_fence(0, window);
		MPI_Put(filled(outgoing, size, i), size, MPI_BYTE, right, i, size, MPI_BYTE,
			window);
		MPI_Win_fence(0, window);
		EXPECT(intact(exposed + i, size, left, i));
		MPI_Get(incoming, size, MPI_BYTE, right, i, size, MPI_BYTE, window);
		MPI_Win_fence(0, window);
		EXPECT(intact(incoming, size, rank, i));
	}
	MPI_Win_free(&window);
	free(exposed);
}

/* All ranks draw tickets from rank 0, add them up there, and race to swap one word. */
static void atomics(void)
{
	enum {
		TICKET,
		TOTAL,
		WINNER,
		WORDS,
		DRAWS = 100
	};
	const int64_t one = 1, nobody = 0, me = rank + 1, drawn = (int64_t) DRAWS * ranks;
	int64_t words[WORDS] = {0}, ticket, before;
	int won, winners;
	MPI_Win window;

	MPI_Win_create(words, sizeof(words), sizeof(words[0]), MPI_INFO_NULL, WORLD, &window);
	MPI_Win_lock_all(0, window);
	for (int i = 0; i < DRAWS; i++) {
		MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, TICKET, MPI_SUM, window);
		MPI_Win_flush(0, window);
		MPI_Accumulate(&ticket, 1, MPI_INT64_T, 0, TOTAL, 1, MPI_INT64_T, MPI_SUM, window);
		MPI_Win_flush(0, window);
	}
	MPI_Compare_and_swap(&me, &nobody, &before, MPI_INT64_T, 0, WINNER, window);
	MPI_Win_unlock_all(window);
	MPI_Win_free(&window);

	won = before == nobody;
	MPI_Allreduce(&won, &winners, 1, MPI_INT, MPI_SUM, WORLD);
	EXPECT(winners == 1);
	if (rank == 0) {
		EXPECT(words[TICKET] == drawn);
		EXPECT(words[TOTAL] == drawn * (drawn - 1) / 2);
		EXPECT(words[WINNER] == (won ? me : before));
	}
}

static const struct {
	const char *name;
	void (*run)(void);
} parts[] = {
	{"every size", every_size},
	{"long messages", long_messages},
	{"synchronous sends", synchronous_sends},
	{"order", order},
	{"wildcards", wildcards},
	{"probes", probes},
	{"cancellation", cancellation},
	{"truncation", truncation},
	{"collectives", collectives},
	{"put and get", put_and_get},
	{"atomics", atomics},
};

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &ranks);
	left = (rank + ranks - 1) % ranks;
	right = (rank + 1) % ranks;
	outgoing = malloc(LONGEST);
	incoming = malloc(LONGEST);
	EXPECT(ranks >= 2);
	EXPECT(outgoing && incoming);

	for (int i = 0; i < COUNT(parts); i++) {
		parts[i].run();
		MPI_Barrier(WORLD);
		if (rank == 0)
			printf("%-20s passed\n", parts[i].name);
		fflush(stdout);
	}

	free(outgoing);
	free(incoming);
	MPI_Finalize();
	if (rank == 0)
		printf("all parts passed on %d ranks\n", ranks);
	return 0;
}
