#include "transport/ucx/exits.h"

#include "base/hash.h"

#include <ifaddrs.h>
#include <netdb.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

uint64_t gw_network_identity(void)
{
    char boot[64] = "";
    char name[256] = "";
    struct stat space = {0};
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

    if (file != NULL) {
        boot[fread(boot, 1, sizeof boot - 1, file)] = '\0';
        fclose(file);
    }
    gethostname(name, sizeof name - 1);
    stat("/proc/self/ns/net", &space);
    return gw_hash_number(gw_hash_text(gw_hash_text(0, boot), name), space.st_ino);
}

static bool spell(const struct sockaddr *address, char text[INET6_ADDRSTRLEN])
{
    return address != NULL && getnameinfo(address, sizeof(struct sockaddr_in6), text,
                                          INET6_ADDRSTRLEN, NULL, 0, NI_NUMERICHOST) == 0;
}

/* Connecting a datagram socket only chooses its route. */
static gw_exit exit_towards(const struct addrinfo *to, const struct ifaddrs *interfaces)
{
    struct sockaddr_storage from;
    gw_exit found = {0};
    const int probe = socket(to->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    const bool has_route =
        probe >= 0 && connect(probe, to->ai_addr, to->ai_addrlen) == 0 &&
        getsockname(probe, (struct sockaddr *)&from, &(socklen_t){sizeof from}) == 0 &&
        spell((struct sockaddr *)&from, found.address);

    if (probe >= 0)
        close(probe);
    for (const struct ifaddrs *i = interfaces; has_route && i != NULL; i = i->ifa_next) {
        char address[INET6_ADDRSTRLEN];
        /* A second address of "eth0" may be labelled "eth0:1". */
        if (!(i->ifa_flags & IFF_LOOPBACK) && spell(i->ifa_addr, address) &&
            strcmp(address, found.address) == 0)
            snprintf(found.interface, sizeof found.interface, "%.*s",
                     (int)strcspn(i->ifa_name, ":"), i->ifa_name);
    }
    return found;
}

gw_exit gw_exit_towards(const char *host)
{
    const struct addrinfo hints = {.ai_socktype = SOCK_DGRAM};
    struct addrinfo *addresses = NULL;
    struct ifaddrs *interfaces = NULL;
    gw_exit found = {0};

    if (getaddrinfo(host, "9", &hints, &addresses) != 0)
        return found;
    getifaddrs(&interfaces);
    for (const struct addrinfo *a = addresses; a != NULL && found.interface[0] == '\0';
         a = a->ai_next) {
        const gw_exit next = exit_towards(a, interfaces);
        found = next.address[0] != '\0' ? next : found;
    }
    freeifaddrs(interfaces);
    freeaddrinfo(addresses);
    return found;
}
