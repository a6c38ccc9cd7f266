#include "transport/ucx/door.h"

#include "base/clock.h"
#include "base/hash.h"

#include <dirent.h>
#include <errno.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

static const double ACCEPT_SECONDS = 1;

typedef union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} address;

static uint64_t end_of(const address *a)
{
    return a->any.sa_family == AF_INET
               ? gw_hash(a->v4.sin_port, &a->v4.sin_addr, sizeof a->v4.sin_addr)
               : gw_hash(a->v6.sin6_port, &a->v6.sin6_addr, sizeof a->v6.sin6_addr);
}

static bool describe(int descriptor, gw_socket *s)
{
    struct tcp_info info;
    address own = {0}, far = {0};

    if (getsockopt(descriptor, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) != 0 ||
        getsockname(descriptor, &own.any, &(socklen_t){sizeof own}) != 0)
        return false;
    const bool is_connected = info.tcpi_state == TCP_ESTABLISHED &&
                              getpeername(descriptor, &far.any, &(socklen_t){sizeof far}) == 0;
    *s = (gw_socket){descriptor, own.v4.sin_port, end_of(&own), is_connected ? end_of(&far) : 0};
    return is_connected || info.tcpi_state == TCP_LISTEN;
}

gw_status gw_sockets_list(gw_sockets *sockets)
{
    DIR *folder = opendir("/proc/self/fd");
    bool ok = true;
    gw_socket s;

    if (folder == NULL)
        return gw_fail(GW_ERR_SYSTEM, "cannot list /proc/self/fd: %s", strerror(errno));
    sockets->count = 0;
    for (const struct dirent *entry; ok && (entry = readdir(folder)) != NULL;)
        if (entry->d_name[0] != '.' && describe((int)strtol(entry->d_name, NULL, 10), &s))
            ok = gw_array_push(sockets, s);
    closedir(folder);
    return ok ? GW_OK : gw_fail_memory("a list of sockets");
}

static bool is_among(uint64_t end, const uint64_t *ends, size_t count)
{
    for (size_t i = 0; i < count && ends[i] != 0; i++)
        if (ends[i] == end)
            return true;
    return false;
}

static bool has(const gw_ends *ends, uint64_t end)
{
    return is_among(end, ends->at, GW_LENGTH(ends->at));
}

gw_ends gw_sockets_calling(const gw_sockets *sockets, const gw_ends *listeners)
{
    gw_ends found = {0};

    for (size_t i = 0, count = 0; i < sockets->count && count < GW_LENGTH(found.at); i++)
        if (has(listeners, sockets->at[i].far_end))
            found.at[count++] = sockets->at[i].end;
    return found;
}

gw_status gw_door_find(gw_door *door, const gw_sockets *earlier, const void *worker, size_t bytes)
{
    gw_sockets now = {0};
    const gw_status status = gw_sockets_list(&now);

    for (size_t i = 0, count = 0; i < now.count && count < GW_LENGTH(door->listeners.at); i++) {
        const gw_socket *s = &now.at[i];
        bool is_own = s->far_end == 0 && memmem(worker, bytes, &s->port, sizeof s->port) != NULL;
        for (size_t j = 0; is_own && j < earlier->count; j++)
            is_own = earlier->at[j].end != s->end;
        if (is_own)
            door->listeners.at[count++] = s->end;
    }
    free(now.at);
    return status;
}

bool gw_door_admit(gw_door *door, const gw_ends *callers)
{
    bool ok = true;

    for (size_t i = 0; i < GW_LENGTH(callers->at) && callers->at[i] != 0; i++)
        ok &= gw_array_push(&door->callers, callers->at[i]);
    return ok;
}

/* The kernel then drops all calls, unseen by UCX, whose thread accepts those that are waiting. */
static void seal(int listener)
{
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog filter = {1, &drop};
    const double end = gw_now() + ACCEPT_SECONDS;

    setsockopt(listener, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter);
    while (poll(&(struct pollfd){listener, POLLIN}, 1, 0) > 0 && gw_now() < end)
        sched_yield();
}

gw_status gw_door_close(const gw_door *door)
{
    gw_sockets all = {0};
    gw_status status = gw_sockets_list(&all);
    size_t accepted = 0;

    for (size_t i = 0; i < all.count; i++)
        if (has(&door->listeners, all.at[i].end) && all.at[i].far_end == 0)
            seal(all.at[i].descriptor);
    if (status == GW_OK)
        status = gw_sockets_list(&all);

    for (size_t i = 0; i < all.count; i++)
        if (has(&door->listeners, all.at[i].end) && all.at[i].far_end != 0)
            all.at[accepted++] = all.at[i];
    /* If the counts agree, an unknown end is a rank's that a router has translated. */
    for (size_t i = 0; accepted > door->callers.count && i < accepted; i++)
        if (!is_among(all.at[i].far_end, door->callers.at, door->callers.count))
            shutdown(all.at[i].descriptor, SHUT_RDWR);
    free(all.at);
    return status;
}
