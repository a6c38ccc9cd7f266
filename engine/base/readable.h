/* Quantities as people read them. */
#ifndef GW_BASE_READABLE_H
#define GW_BASE_READABLE_H

#include "base/text.h"

/* Such as "4 KiB" or "102 MB": binary units where they are exact. */
gw_text gw_readable_bytes(double bytes);

/* Such as "1.25 ms". */
gw_text gw_readable_seconds(double seconds);

/* Such as "10 Gbit/s". */
gw_text gw_readable_rate(double bytes_per_second);

#endif
