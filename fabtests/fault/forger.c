/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "forger.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>

#define REGION_SIZE (16 * KIB)
#define REF_OFFSET (WIRE_LARGE_OFFSET - 64 * KIB)

struct wire_port *forger_map(const char *name)
{
	struct wire_port *found = NULL;
	glob_t files;

	OK(glob(test_path(WIRE_FILE_PREFIX "ep.????????????????"), 0, NULL, &files));
	for (size_t i = 0; i < files.gl_pathc && !found; i++) {
		const int fd = open(files.gl_pathv[i], O_RDWR | O_CLOEXEC);
		struct wire_port *port =
			mmap(NULL, WIRE_PORT_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

		CHECK(port != MAP_FAILED);
		OK(close(fd));
		if (!strcmp(port->owner.name, name))
			found = port;
		else
			munmap(port, WIRE_PORT_SIZE);
	}
	globfree(&files);
	CHECK(found);
	return found;
}

static const size_t sizes[PENDING_COUNT] = { 8, 20 * KIB, 300 * KIB, 16, 8, 8 * KIB, 3 * MIB };

static char *guarded_buffer(size_t size)
{
	const size_t page = (size_t)getpagesize();
	const size_t whole = round_up(size, page);
	char *start = mmap(NULL, whole + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			   -1, 0);

	CHECK(start != MAP_FAILED);
	OK(mprotect(start + whole, page, PROT_NONE));
	return start + whole - size;
}

static struct wire_port *map_with_ref(const char *name, struct os_file_ref *ref)
{
	struct wire_port *port = forger_map(name);

	OK(os_file_ref_init(ref, (char *)port + REF_OFFSET, REF_OFFSET));
	return port;
}

static void unmap_with_ref(struct wire_port *port, struct os_file_ref *ref)
{
	const size_t rest = REF_OFFSET + (size_t)getpagesize();

	os_file_ref_destroy(ref);
	OK(munmap(port, REF_OFFSET));
	OK(munmap((char *)port + rest, WIRE_PORT_SIZE - rest));
}

void forger_open(struct forger *forger)
{
	/* No thread may take part in a script, and no copy mode change the protocols. */
	setenv("FI_SHM_PASSIVE_PROGRESS", "no", 1);
	setenv("FI_SHM_COPY_MODE", "cache", 1);
	node_open(&forger->victim, SETUP(.order = FI_ORDER_SAS));
	node_open(&forger->accomplice, PLAIN);
	node_open(&forger->idler, PLAIN);
	forger->victim.peer = node_insert(&forger->victim, forger->accomplice.name);
	forger->accomplice.peer = node_insert(&forger->accomplice, forger->victim.name);
	forger->arena = test_buffer(3 * REGION_SIZE);
	OK(fi_mr_reg(forger->victim.domain, forger->arena + REGION_SIZE, REGION_SIZE,
		     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &forger->mr, NULL));
	for (size_t i = 0; i < PENDING_COUNT; i++)
		if (!forger->buffers[i])
			forger->buffers[i] = guarded_buffer(sizes[i]);
	forger->port = map_with_ref(forger->victim.name, &forger->ref);
}

/* The two lanes between the victim and the name that is borrowed. */
struct play {
	struct forger *forger;
	struct lane_writer writer;
	struct lane_cursor reader;
	/* The victim's ops, as its records have named them. */
	uint64_t ops[64];
	size_t op_count;
};

struct script {
	const uint8_t *at;
	size_t left;
};

static uint8_t next_byte(struct script *script)
{
	if (!script->left)
		return 0;
	script->left--;
	return *script->at++;
}

/* Small, or near a power of two. */
static uint64_t next_word(struct script *script)
{
	const uint8_t byte = next_byte(script);

	return byte < 128 ? byte : (UINT64_C(1) << byte % 64) - next_byte(script) % 4;
}

static void forge_record(struct play *play, struct script *script)
{
	static const uint16_t lengths[] = { 0,
					    16,
					    24,
					    32,
					    40,
					    8,
					    4096,
					    offsetof(struct wire_rts, handle),
					    sizeof(struct wire_assist) };
	struct wire_fields fields = { .kind = next_byte(script) };
	struct wire_record *record;
	uint64_t *body;

	fields.flags = next_byte(script);
	fields.len = lengths[next_byte(script) % ARRAY_SIZE(lengths)];
	const uint8_t op = next_byte(script);

	fields.op = op < 128 ? play->ops[op % play->op_count] : (op & 64 ? 0 : op);
	fields.tag = next_word(script);
	for (size_t i = 1; fields.kind >= WIRE_AM && fields.kind <= WIRE_ZCOPY && i < 5; i++)
		fields.tag |= (uint64_t)next_byte(script) << 8 * i;
	record = lane_reserve(&play->writer, fields.len);
	if (!record)
		return;
	body = wire_record_body(record, fields.len);
	for (size_t i = 0; i < min_u64(fields.len, 256) / sizeof(*body); i++)
		body[i] = next_word(script);
	fields.data = next_word(script);
	if (next_byte(script) == UINT8_MAX)
		atomic_store(&record->head, play->writer.at.stamp | UINT64_C(0xffff0001) << 32);
	else
		lane_publish(&play->writer, &fields);
}

static void poll_victim(struct forger *forger)
{
	struct fid_cq *cq = forger->victim.cq;

	for (int idle = 0; idle < 2;) {
		struct fi_cq_err_entry entry = { 0 };
		const ssize_t result = fi_cq_read(cq, &entry, 1);

		if (result == -FI_EAVAIL)
			EQUAL(fi_cq_readerr(cq, &entry, 0), 1);
		idle += result == -FI_EAGAIN;
		for (size_t i = 0; i < PENDING_COUNT; i++) {
			if (entry.op_context == &forger->codes[i]) {
				forger->completions[i]++;
				forger->codes[i] = entry.err;
			}
		}
	}
}

/* It gives no room back, so the stream stays where it is. */
static void learn_ops(struct play *play)
{
	struct wire_fields fields;

	for (uint64_t head; (head = lane_peek(&play->reader));) {
		OK(lane_read(&play->reader, head, &fields));
		if (fields.kind == WIRE_JUMP) {
			OK(lane_follow(&play->reader, fields.tag));
			continue;
		}
		if ((fields.kind < WIRE_PROTOCOLS_END || fields.kind == WIRE_CTS) &&
		    play->op_count < ARRAY_SIZE(play->ops))
			play->ops[play->op_count++] =
				fields.kind == WIRE_CTS ? fields.tag : fields.op;
		lane_consume(&play->reader, &fields);
	}
}

static void post_each_protocol(struct forger *forger, fi_addr_t to)
{
	struct fid_ep *ep = forger->victim.ep;
	char *const *buf = forger->buffers;
	int *codes = forger->codes;

	memset(forger->completions, 0, sizeof(forger->completions));
	for (enum pending i = PENDING_EAGER; i <= PENDING_RNDV; i++)
		OK(fi_sendmsg(ep,
			      &(struct fi_msg){ &(struct iovec){ buf[i], sizes[i] }, NULL, 1, to,
						&codes[i] },
			      FI_DELIVERY_COMPLETE));
	OK(fi_read(ep, buf[PENDING_AM_READ], sizes[PENDING_AM_READ], NULL, to, 0, 1,
		   &codes[PENDING_AM_READ]));
	OK(fi_fetch_atomic(ep, buf[PENDING_EAGER], 1, NULL, buf[PENDING_AM_ATOMIC], NULL, to, 0, 1,
			   FI_UINT64, FI_SUM, &codes[PENDING_AM_ATOMIC]));
	OK(fi_read(ep, buf[PENDING_STREAM_READ], sizes[PENDING_STREAM_READ], NULL, to, 0, 1,
		   &codes[PENDING_STREAM_READ]));
	OK(fi_write(ep, buf[PENDING_STREAM_WRITE], sizes[PENDING_STREAM_WRITE], NULL, to, 0, 1,
		    &codes[PENDING_STREAM_WRITE]));
	OK(fi_recv(ep, forger->arena + REGION_SIZE, 100, NULL, FI_ADDR_UNSPEC, forger));
}

static void run_script(struct forger *forger, struct wire_port *own, struct os_file_ref *ref,
		       struct script script)
{
	struct wire_part out = { forger->port, &forger->ref };
	struct wire_part in = { own, ref };
	struct wire_part extent = out;
	struct play play = { forger };

	OK(wire_lane_map(&in));
	lane_cursor_init(&play.reader, &in);
	learn_ops(&play);
	EQUAL(play.op_count, PENDING_COUNT);
	OK(wire_lane_claim(&out, own->owner.source, &own->owner));
	lane_writer_init(&play.writer, &out);
	/* For a script to name as a ring or a shuttle, while the budget lasts. */
	if (!wire_extent_claim(&extent, out.index, false, 0))
		os_unmap_part(extent.start, WIRE_SMALL_EXTENT_SIZE);
	while (script.left && !(play.writer.at.lane->signals & WIRE_REFUSED)) {
		forge_record(&play, &script);
		wire_ring_doorbell(forger->port, out.index);
		poll_victim(forger);
		learn_ops(&play);
	}
	play.writer.at.lane->state = WIRE_LANE_CLOSED;
	lane_cursor_destroy(&play.reader);
	os_unmap_part(in.start, WIRE_LANE_SIZE);
	os_unmap_part(out.start, WIRE_LANE_SIZE);
}

static bool is_pending(const struct forger *forger)
{
	for (size_t i = 0; i < PENDING_COUNT; i++)
		if (!forger->completions[i])
			return true;
	return false;
}

void forger_play(struct forger *forger, const uint8_t *bytes, size_t len)
{
	const struct node *victim = &forger->victim;
	char name[NAME_SIZE];
	struct fid_ep *borrowed = node_add_endpoint(&forger->idler, PLAIN, name);
	fi_addr_t to = node_insert(victim, name);
	struct os_file_ref ref;
	struct wire_port *own = map_with_ref(name, &ref);

	/* The addresses in forged records would be this process's own. */
	own->features &= ~(uint32_t)WIRE_CMA;
	post_each_protocol(forger, to);
	run_script(forger, own, &ref, (struct script){ bytes, len });
	unmap_with_ref(own, &ref);
	OK(fi_close(&borrowed->fid));
	/* A post finds out at once that its peer has gone. */
	fi_inject(victim->ep, NULL, 0, to);
	while (is_pending(forger))
		poll_victim(forger);
	OK(fi_av_remove(victim->av, &to, 1, 0));
	OK(fi_cancel(&victim->ep->fid, forger));
	poll_victim(forger);

	for (size_t i = 0; i < PENDING_COUNT; i++)
		EQUAL(forger->completions[i], 1);
	CHECK(test_all(forger->arena, REGION_SIZE, 0));
	CHECK(test_all(forger->arena + 2 * REGION_SIZE, REGION_SIZE, 0));
	node_send(&forger->accomplice, forger->accomplice.peer, 100, 1);
	node_receive(victim, victim->peer, 100, 1);
}

void forger_close(struct forger *forger)
{
	unmap_with_ref(forger->port, &forger->ref);
	OK(fi_close(&forger->mr->fid));
	node_close(&forger->victim);
	node_close(&forger->accomplice);
	node_close(&forger->idler);
}
