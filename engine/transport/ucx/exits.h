/* Which of the host's interfaces leads to the other ranks. */
#ifndef GW_TRANSPORT_UCX_EXITS_H
#define GW_TRANSPORT_UCX_EXITS_H

#include <net/if.h>
#include <netinet/in.h>
#include <stdint.h>

/* Equal for processes that share a loopback interface, and only for those. */
uint64_t gw_network_identity(void);

/* Where a rank's packets to some host leave. */
typedef struct gw_exit {
    char interface[IF_NAMESIZE]; /* empty if there is no way but by loopback */
    char address[INET6_ADDRSTRLEN];
} gw_exit;

/* `host` is a name or an address. Nothing is sent to it. */
gw_exit gw_exit_towards(const char *host);

#endif
