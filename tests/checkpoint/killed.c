/* Two jobs: the first is killed in its second save, and the next resumes from its first. */
#include "tests/checkpoint/faults.h"
#include "tests/checkpoint/model.h"

#include <sys/stat.h>
#include <unistd.h>

static const char OPTIONS[] = "codec=1bit, block=16, staleness=1";
static const char FOLDER[] = "killed";
static const char PATH[] = "killed/sync.safetensors";

static void victim(void **state)
{
    model m = model_open(world_size, OPTIONS, 301);

    (void)state;
    mkdir(FOLDER, 0777);
    model_steps(&m, 5);
    assert_ok(gw_sync_save(m.sync, PATH));
    model_steps(&m, 2);
    /* This job will not get to its teardown. */
    rmdir(in_folder(""));
    file_faults = (faults){.countdown = 4};
    gw_sync_save(m.sync, PATH);
    fail_msg("the save went on");
}

static void heir(void **state)
{
    model straight = model_open(world_size, OPTIONS, 301);
    model resumed = model_open(world_size, OPTIONS, 301);

    (void)state;
    assert_int_equal(files_in(FOLDER), 2);
    assert_ok(gw_sync_load(resumed.sync, PATH));
    assert_int_equal(model_counter(&resumed, GW_SYNC_STEPS), 5);
    model_steps(&straight, 5);
    assert_int_equal(model_digest_of_more(&resumed, 5), model_digest_of_more(&straight, 5));

    assert_ok(gw_sync_save(resumed.sync, PATH));
    assert_int_equal(files_in(FOLDER), 1);
    model_close(&straight);
    model_close(&resumed);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(victim), cmocka_unit_test(heir)};
    harness_start(argc, argv);
    return harness_finish(cmocka_run_group_tests(tests, open_engines, close_engines));
}
