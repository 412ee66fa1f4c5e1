/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Growing and sealing a segment that is open. */
#include "base/text.h"
#include "segment/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

/* Unlike ftruncate(), this cannot shrink a file that another process has grown further. */
static int extend(const struct seg_file *file, size_t size, bool sparse, struct seg_fault *fault)
{
	const size_t from = sparse ? size - 1 : file->size;
	struct rlimit limit;
	int err;

	if (file->sealed)
		return seg_fail(fault, -EROFS, "it is sealed, and cannot grow");
	if (size > INT64_MAX || (!getrlimit(RLIMIT_FSIZE, &limit) && size > limit.rlim_cur))
		return seg_fail(fault, -EFBIG, "a file of %s needs a higher ulimit -f",
				text_of_size(size).chars);
	do
		err = fallocate(file->fd, 0, (off_t)from, (off_t)(size - from)) ? -errno : 0;
	while (err == -EINTR);
	if (err == -EBADF)
		return seg_fail(fault, -EACCES,
				"it is open read-only: ask for size 0, to catch up");
	return err ? seg_fail_call(fault, err, "grow it") : 0;
}

int seg_grow(struct seg *seg, int fd, size_t size, bool sparse, struct seg_fault *fault)
{
	struct seg_file file = { seg->path, fd };
	int err = seg_file_describe(&file);
	char *mem;

	if (!err && size > file.size) {
		err = extend(&file, size, sparse, fault);
		if (err)
			return err;
		err = seg_file_describe(&file);
	}
	if (err)
		return seg_fail_call(fault, err, "examine it");
	if (file.size <= seg->size)
		return 0;
	mem = mremap(seg->mem, seg->mapped, file.size, MREMAP_MAYMOVE);
	if (mem == MAP_FAILED)
		return seg_fail_call(fault, -errno, "map it");
	seg->mem = mem;
	seg->mapped = file.size;
	/* Another process may have grown it without reserving. */
	if (!sparse && file.allocated < file.size)
		err = os_reserve_for_reading(mem + seg->size, file.size - seg->size);
	if (err)
		return seg_fail_call(fault, err, "reserve it");
	seg->size = file.size;
	return 0;
}

/* The kernel seals only memfds, so the sticky bit says it. The owner must write, to remove it. */
int seg_seal(const struct seg *seg, int fd, struct seg_fault *fault)
{
	struct stat status;

	if (fstat(fd, &status) || fchmod(fd, (status.st_mode & 0755) | S_ISVTX) ||
	    mprotect(seg->mem, seg->mapped, PROT_READ))
		return seg_fail_call(fault, -errno, "seal it");
	return 0;
}
