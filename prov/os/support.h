/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Whether this kernel, and this process's view of it, has all that we use. */
#ifndef OS_SUPPORT_H
#define OS_SUPPORT_H

/* What is missing, with the remedy, or NULL. */
const char *os_missing_support(void);

#endif
