/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An MPI job that any transport can carry. */
#include "check.h"

int main(void)
{
	int sum;

	start(MPI_THREAD_SINGLE);
	MPI_Allreduce(&(int){ 1 }, &sum, 1, MPI_INT, MPI_SUM, WORLD);
	CHECK(sum == ranks);
	return finish();
}
