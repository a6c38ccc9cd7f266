/* Every failure is an error on all ranks that names the file, and changes nothing. */
#include "base/hash.h"
#include "checkpoint/safetensors.h"
#include "tests/checkpoint/faults.h"
#include "tests/checkpoint/model.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static const char OPTIONS[] = "codec=1bit, block=16, staleness=2";

enum {
    LONGEST = 101
};

typedef struct image {
    size_t bytes;
    char at[1 << 15];
} image;

/* `live` suffers the failures, and must go on as `twin` does. */
static model live, twin;
static char path[1024];
static image good; /* at `path` when a test begins, two steps behind the models */

static image read_image(void)
{
    image file = {0};
    FILE *stream = fopen(path, "rb");

    assert_non_null(stream);
    file.bytes = fread(file.at, 1, sizeof file.at, stream);
    assert_in_range(file.bytes, 1, sizeof file.at - 1);
    fclose(stream);
    return file;
}

static void write_image(const image *file)
{
    if (world_rank != 0)
        return;
    FILE *stream = fopen(path, "wb");
    assert_non_null(stream);
    assert_int_equal(fwrite(file->at, 1, file->bytes, stream), file->bytes);
    fclose(stream);
}

static int begin(void **state)
{
    (void)state;
    snprintf(path, sizeof path, "%s", in_folder("sync.safetensors"));
    live = model_open(world_size, OPTIONS, LONGEST);
    twin = model_open(world_size, OPTIONS, LONGEST);
    model_steps(&live, 3);
    assert_ok(gw_sync_save(live.sync, path));
    good = read_image();
    model_steps(&live, 2);
    model_steps(&twin, 5);
    return 0;
}

static int end(void **state)
{
    (void)state;
    assert_int_equal(model_digest_of_more(&live, 2), model_digest_of_more(&twin, 2));
    assert_int_equal(files_in(in_folder("")), 1);
    model_close(&live);
    model_close(&twin);
    return 0;
}

#define assert_refused(call, file, status, words)           \
    do {                                                    \
        assert_fails(call(live.sync, file), status, words); \
        assert_non_null(strstr(gw_last_error(), file));     \
    } while (0)

static void check_unloadable(const image *file, const char *words)
{
    write_image(file);
    assert_refused(gw_sync_load, path, GW_ERR_FORMAT, words);
}

static void check_earlier_file_stands(void)
{
    if (world_rank != 0)
        return;
    const image now = read_image();
    assert_memory_equal(&now, &good, sizeof good);
    assert_int_equal(files_in(in_folder("")), 1);
}

static size_t header_bytes(const image *file)
{
    uint64_t bytes = 0;
    assert_ok(gw_header_size(file->at, file->bytes, &bytes));
    return bytes;
}

/* A change of the header, under checksums that are right. */
static image edited(const char *from, const char *to)
{
    image file = good;
    const size_t header = header_bytes(&file);
    char *at = memmem(file.at, header, from, strlen(from));

    assert_non_null(at);
    assert_int_equal(strlen(from), strlen(to));
    if (at != NULL)
        memcpy(at, to, strlen(from));
    gw_header_seal(file.at, header, gw_hash(0, file.at + header, file.bytes - header));
    return file;
}

static void a_truncated_or_extended_file(void **state)
{
    const size_t header = header_bytes(&good);
    const size_t lengths[] = {0, 1, 7, 8, header - 1, header, header + 1, good.bytes - 1};
    image file = good;

    (void)state;
    for (size_t i = 0; i < LENGTH(lengths); i++) {
        file.bytes = lengths[i];
        check_unloadable(&file, "truncated");
    }
    file.bytes = good.bytes + 1;
    check_unloadable(&file, "damaged");
}

static void a_flipped_bit_anywhere(void **state)
{
    const size_t header = header_bytes(&good);
    rng r = rng_seeded(1);

    (void)state;
    for (size_t at = 0; at < good.bytes; at += 1 + rng_below(&r, at < header ? 60 : 600)) {
        image file = good;
        file.at[at] = (char)(file.at[at] ^ 1 << rng_below(&r, 8));
        check_unloadable(&file, at < header ? "" : "data do not match their checksum");
    }
}

static void a_foreign_newer_or_senseless_file(void **state)
{
    static const char *const edits[][3] = {
        {"gradweave.sync", "gradweave.else", "not a gradweave.sync checkpoint"},
        {"__metadata__", "__metadatum_", "not a gradweave.sync checkpoint"},
        {"\"version\":\"1\"", "\"version\":\"2\"", "version 2, of a later release"},
        {"bias/total_residual", "bias/novel_residual", "unknown entry \"bias/novel_residual\""},
        {"bias/results", "bias/resultz", "results of \"bias\" is missing"},
        {"[3,70]", "[70,3]", "wrong shape"},
        {"[3,70]", "[4,70]", "malformed"},
        {"\"ranks\":\"3\"", "\"ranks\":\"2\"", "does not list every rank"},
        {"\"ranks\":\"3\"", "\"ranks\":\"0\"", "out of range"},
        {"\"step\":\"3\"", "\"step\":\"9\"", "does not list every such step"},
        {"[1,1,1]", "[1,4,1]", "out of range"},
        {"\"loss_scale\":\"1.0\"", "\"loss_scale\":\"0.0\"", "loss_scale"},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(edits); i++) {
        const image file = edited(edits[i][0], edits[i][1]);
        check_unloadable(&file, edits[i][2]);
    }
    check_unloadable(&(image){20, "epoch,loss\n1,0.6931\n"}, "not in the safetensors format");
    check_unloadable(&(image){64}, "not in the safetensors format");
}

static void other_tensors(void **state)
{
    static const struct {
        const char *name;
        size_t count;
        gw_dtype type;
        const char *options, *words;
    } others[] = {
        {"bias", 69, GW_F32, NULL, "\"bias\" has count=70, type=f32, op=sum in the file"},
        {"bias", 70, GW_F64, NULL, "type=f64, op=sum in the sync"},
        {"bias", 70, GW_F32, "op=mean", "op=mean in the sync"},
        {"Bias", 70, GW_F32, NULL, "the file has no tensor \"Bias\""},
        {"bias", 70, GW_F32, NULL, "the sync lacks the file's tensor \"layer.0/weight\""},
    };
    double data[70];

    (void)state;
    for (size_t i = 0; i < LENGTH(others); i++) {
        gw_sync *sync = NULL;
        assert_ok(gw_sync_create(engine_of(world_size), OPTIONS, &sync));
        assert_ok(gw_sync_add(sync, others[i].name, data, others[i].count, others[i].type,
                              others[i].options, NULL));
        assert_fails(gw_sync_load(sync, path), GW_ERR_STATE, "has not been committed");
        assert_ok(gw_sync_commit(sync));
        assert_fails(gw_sync_load(sync, path), GW_ERR_MISMATCH, others[i].words);
        assert_non_null(strstr(gw_last_error(), path));
        assert_ok(gw_sync_destroy(sync));
    }
}

static void paths_that_are_no_file(void **state)
{
    (void)state;
    assert_refused(gw_sync_save, in_folder("missing/a"), GW_ERR_IO, strerror(ENOENT));
    assert_refused(gw_sync_load, in_folder("missing"), GW_ERR_IO, strerror(ENOENT));
    assert_refused(gw_sync_save, in_folder(""), GW_ERR_IO, "a folder");
    assert_refused(gw_sync_load, in_folder(""), GW_ERR_IO, "a folder");
    assert_refused(gw_sync_save, "", GW_ERR_IO, "empty");

    assert_true(world_rank != 0 || mkfifo(in_folder("pipe"), 0600) == 0);
    assert_refused(gw_sync_save, in_folder("pipe"), GW_ERR_IO, "pipe or socket");
    assert_refused(gw_sync_load, in_folder("pipe"), GW_ERR_IO, "pipe or socket");
    assert_true(world_rank != 0 || unlink(in_folder("pipe")) == 0);
}

static void wrong_calls(void **state)
{
    (void)state;
    assert_fails(gw_sync_save(NULL, path), GW_ERR_ARGUMENT, "sync is NULL");
    assert_fails(gw_sync_save(live.sync, NULL), GW_ERR_ARGUMENT, "path is NULL");
    assert_fails(gw_sync_load(live.sync, NULL), GW_ERR_ARGUMENT, "path is NULL");
    assert_fails(gw_sync_save(live.sync, world_rank == 1 ? in_folder("own") : path),
                 GW_ERR_MISMATCH, "ranks disagree");
    assert_fails((world_rank == 1 ? gw_sync_load : gw_sync_save)(live.sync, path), GW_ERR_MISMATCH,
                 "ranks disagree");

    model open = model_open(world_size, OPTIONS, LONGEST);
    if (world_rank == 1)
        assert_ok(gw_sync_ready(open.sync, 0));
    assert_fails(gw_sync_save(open.sync, path), GW_ERR_STATE, "step 0 is open");
    assert_fails(gw_sync_load(open.sync, path), GW_ERR_STATE, "step 0 is open");
    for (int t = world_rank == 1; t < TENSORS; t++)
        assert_ok(gw_sync_ready(open.sync, t));
    assert_ok(gw_sync_wait(open.sync));
    model_close(&open);
    check_earlier_file_stands();
}

static int calls_made(void)
{
    int calls = (int)strlen(file_faults.calls);
    assert_ok(gw_broadcast(engine_of(world_size), &calls, sizeof calls, GW_BYTE, 0, NULL));
    return calls;
}

static void a_disk_that_fills_up_at_any_call(void **state)
{
    (void)state;
    file_faults = (faults){0};
    assert_ok(gw_sync_save(live.sync, path));
    const int calls = calls_made();
    if (world_rank == 0)
        assert_string_equal(file_faults.calls + calls - 4, "wfmd");
    else
        assert_string_equal(file_faults.calls, "");

    write_image(&good);
    for (int call = 1; call < calls; call++) {
        file_faults = (faults){call, ENOSPC};
        assert_refused(gw_sync_save, path, GW_ERR_IO, strerror(ENOSPC));
        check_earlier_file_stands();
    }
    file_faults = (faults){calls, EIO};
    assert_refused(gw_sync_save, path, GW_ERR_IO, "the new file is whole and in place");
    file_faults = (faults){2, EINTR};
    assert_ok(gw_sync_save(live.sync, path));
    file_faults = (faults){0};
    assert_ok(gw_sync_load(live.sync, path));
}

static void a_limit_on_the_size_of_files(void **state)
{
    struct rlimit limit;

    (void)state;
    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){good.bytes / 2, limit.rlim_max});
    const gw_status status = gw_sync_save(live.sync, path);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_fails(status, GW_ERR_IO, "ulimit -f");
    check_earlier_file_stands();
}

static void a_read_that_fails_at_any_call(void **state)
{
    model other = model_open(world_size, OPTIONS, LONGEST);

    (void)state;
    file_faults = (faults){0};
    assert_ok(gw_sync_load(other.sync, path));
    for (int call = calls_made(); call > 0; call--) {
        file_faults = (faults){call, EIO};
        assert_refused(gw_sync_load, path, GW_ERR_IO, strerror(EIO));
    }
    file_faults = (faults){0};
    model_close(&other);
}

static void a_save_spares_links_modes_and_other_saves(void **state)
{
    static const char other[] = ".sync.safetensors.partial-0123456789abcdef";
    struct stat facts;
    int held = -1;

    (void)state;
    if (world_rank == 0) {
        assert_int_equal(symlink("sync.safetensors", in_folder("latest")), 0);
        assert_int_equal(chmod(path, 0660), 0);
        held = open(in_folder(other), O_CREAT | O_RDWR, 0600);
        assert_int_equal(flock(held, LOCK_EX), 0);
    }
    assert_ok(gw_sync_save(live.sync, in_folder("latest")));
    if (world_rank == 0) {
        assert_true(stat(path, &facts) == 0 && (facts.st_mode & 0777) == 0660);
        assert_int_equal(unlink(in_folder("latest")), 0);
        assert_int_equal(unlink(in_folder(other)), 0);
        close(held);
    }
    assert_ok(gw_sync_load(live.sync, path));
}

#define refusal(test) cmocka_unit_test_setup_teardown(test, begin, end)

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        refusal(a_truncated_or_extended_file),
        refusal(a_flipped_bit_anywhere),
        refusal(a_foreign_newer_or_senseless_file),
        refusal(other_tensors),
        refusal(paths_that_are_no_file),
        refusal(wrong_calls),
        refusal(a_disk_that_fills_up_at_any_call),
        refusal(a_limit_on_the_size_of_files),
        refusal(a_read_that_fails_at_any_call),
        refusal(a_save_spares_links_modes_and_other_saves),
    };
    harness_start(argc, argv);
    return harness_finish(cmocka_run_group_tests(tests, open_engines, close_engines));
}
