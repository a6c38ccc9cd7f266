/* The words that users bring from other tools, such as "top-k", "torch.float16" and "AVG". */
#ifndef GW_BASE_SPELLING_H
#define GW_BASE_SPELLING_H

#include <stdbool.h>

/* Whether `typed` means the library's word `own`. Case, hyphens and underscores do not matter. */
bool gw_spelling_means(const char *typed, const char *own);

#endif
