/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "forger.h"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>

#define REGION_SIZE (16 * KIB)
#define REF_OFFSET (WIRE_LANES_OFFSET - 64 * KIB)

struct wire_port *forger_map(const char *name)
{
	struct wire_port *found = NULL;
	glob_t files;

	OK(glob(test_path(WIRE_FILE_PREFIX "ep.*"), 0, NULL, &files));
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

void forger_open(struct forger *forger)
{
	node_open(&forger->victim, PLAIN);
	node_open(&forger->accomplice, PLAIN);
	forger->victim.peer = node_insert(&forger->victim, forger->accomplice.name);
	forger->accomplice.peer = node_insert(&forger->accomplice, forger->victim.name);
	forger->arena = test_buffer(3 * REGION_SIZE);
	OK(fi_mr_reg(forger->victim.domain, forger->arena + REGION_SIZE, REGION_SIZE,
		     FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &forger->mr, NULL));
	forger->port = forger_map(forger->victim.name);
	OK(os_file_ref_init(&forger->ref, (char *)forger->port + REF_OFFSET, REF_OFFSET));
	forger->identity = (struct wire_identity){ .source = 1, .name = "forger" };
	forger->id = 1;
}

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

static void forge_record(struct lane_writer *writer, struct script *script)
{
	static const uint16_t lengths[] = { 0,
					    16,
					    24,
					    32,
					    40,
					    1000,
					    offsetof(struct wire_rts, handle),
					    sizeof(struct wire_assist) };
	struct wire_fields fields = { .kind = next_byte(script) };
	struct wire_record *record;
	uint64_t *body;

	fields.flags = next_byte(script);
	fields.len = lengths[next_byte(script) % ARRAY_SIZE(lengths)];
	fields.tag = next_word(script);
	fields.tag |= (uint64_t)next_byte(script) << 8;
	fields.data = next_word(script);
	fields.op = next_word(script);
	record = lane_reserve(writer, fields.len);
	if (!record)
		return;
	body = wire_record_body(record, fields.len);
	for (size_t i = 0; i < min_u64(fields.len, 256) / sizeof(*body); i++)
		body[i] = next_word(script);
	if (next_byte(script) == UINT8_MAX)
		atomic_store(&record->head, writer->at.stamp | UINT64_C(0xffff0002) << 32);
	else
		lane_publish(writer, &fields);
}

static void drain(const struct node *node)
{
	struct fi_cq_err_entry entry = { 0 };

	for (int idle = 0; idle < 4; idle++)
		while (fi_cq_read(node->cq, &entry, 1) != -FI_EAGAIN)
			fi_cq_readerr(node->cq, &(struct fi_cq_err_entry){ 0 }, 0);
}

void forger_play(struct forger *forger, const uint8_t *bytes, size_t len)
{
	const struct node *victim = &forger->victim;
	struct script script = { bytes, len };
	struct lane_writer writer;
	struct wire_part lane = { forger->port, &forger->ref };

	forger->identity.incarnation++;
	OK(wire_lane_claim(&lane, forger->id, &forger->identity));
	lane_writer_init(&writer, &lane);
	OK(fi_recv(victim->ep, forger->arena + REGION_SIZE, 100, NULL, FI_ADDR_UNSPEC, forger));
	while (script.left)
		forge_record(&writer, &script);
	writer.at.lane->state = WIRE_LANE_CLOSED;
	os_unmap_part(lane.start, WIRE_LANE_SIZE);
	wire_ring_doorbell(forger->port, lane.index);
	drain(victim);
	OK(fi_cancel(&victim->ep->fid, forger));
	drain(victim);

	CHECK(test_all(forger->arena, REGION_SIZE, 0));
	CHECK(test_all(forger->arena + 2 * REGION_SIZE, REGION_SIZE, 0));
	node_send(&forger->accomplice, forger->accomplice.peer, 100, 1);
	node_receive(victim, victim->peer, 100, 1);
}

void forger_close(struct forger *forger)
{
	OK(fi_close(&forger->mr->fid));
	node_close(&forger->victim);
	node_close(&forger->accomplice);
}
