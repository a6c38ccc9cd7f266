#include "runtime/trace/log.h"

#include "base/array.h"

#include <stdlib.h>
#include <string.h>

/* Each record is its facts, and then its texts with their terminators. */
typedef struct gw_log_block {
    uint32_t used, records;
    char bytes[16384 - 2 * sizeof(uint32_t)];
} block;

static block *block_at(const gw_log *log, uint64_t number)
{
    return &log->blocks[number % log->capacity];
}

gw_status gw_log_open(gw_log *log, size_t bytes)
{
    *log =
        (gw_log){.lock = PTHREAD_MUTEX_INITIALIZER, .capacity = bytes / sizeof(block), .begun = 1};
    /* The pages become real only as they fill. */
    log->blocks = calloc(log->capacity, sizeof(block));
    return log->blocks != NULL ? GW_OK : gw_fail_memory("a trace; lower `trace_memory`");
}

static char *take_room(gw_log *log, size_t bytes)
{
    block *b = block_at(log, log->begun - 1);

    if (b->used + bytes > sizeof b->bytes) {
        b = block_at(log, log->begun++);
        log->dropped += b->records;
        b->used = b->records = 0;
    }
    b->records++;
    b->used += (uint32_t)bytes;
    return b->bytes + b->used - bytes;
}

void gw_log_add(gw_log *log, const gw_record *record)
{
    const char *texts[GW_TEXTS];
    size_t lengths[GW_TEXTS];
    size_t bytes = sizeof record->facts;

    for (int i = 0; i < GW_TEXTS; i++) {
        texts[i] = record->texts[i] != NULL ? record->texts[i] : "";
        lengths[i] = strnlen(texts[i], GW_LONGEST_TRACED_TEXT);
        bytes += lengths[i] + 1;
    }
    pthread_mutex_lock(&log->lock);
    if (!log->closed) {
        char *at = mempcpy(take_room(log, bytes), &record->facts, sizeof record->facts);
        for (int i = 0; i < GW_TEXTS; i++) {
            at = mempcpy(at, texts[i], lengths[i]);
            *at++ = '\0';
        }
    }
    pthread_mutex_unlock(&log->lock);
}

void gw_log_drop(gw_log *log)
{
    pthread_mutex_lock(&log->lock);
    if (!log->closed)
        log->dropped++;
    pthread_mutex_unlock(&log->lock);
}

void gw_log_close(gw_log *log)
{
    pthread_mutex_lock(&log->lock);
    log->closed = true;
    pthread_mutex_unlock(&log->lock);
}

bool gw_log_next(const gw_log *log, gw_log_cursor *cursor, gw_record *record)
{
    cursor->block = GW_MAX(cursor->block, log->begun - GW_MIN(log->begun, log->capacity));
    while (cursor->block < log->begun && cursor->offset == block_at(log, cursor->block)->used)
        *cursor = (gw_log_cursor){cursor->block + 1};
    if (cursor->block == log->begun)
        return false;

    const char *bytes = block_at(log, cursor->block)->bytes;
    memcpy(&record->facts, bytes + cursor->offset, sizeof record->facts);
    cursor->offset += sizeof record->facts;
    for (int i = 0; i < GW_TEXTS; i++) {
        record->texts[i] = bytes + cursor->offset;
        cursor->offset += strlen(record->texts[i]) + 1;
    }
    return true;
}
