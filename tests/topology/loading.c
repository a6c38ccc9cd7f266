/* Reading a host: bad descriptions are refused by name, and the process is left as it was. */
#include "tests/topology/fixtures.h"
#include "topology/probe.h"
#include "topology/rank_info.h"

#include <signal.h>
#include <stdio.h>
#include <unistd.h>

static char path[] = "/tmp/gradweave-topology-XXXXXX";
static char good[8192];

static int set_up(void **state)
{
    FILE *file = fopen(FIXTURE("eight_gpus.xml"), "re");

    (void)state;
    if (file == NULL)
        return -1;
    const size_t length = fread(good, 1, sizeof good, file);
    fclose(file);
    return length < sizeof good ? close(mkstemp(path)) : -1;
}

static int tear_down(void **state)
{
    (void)state;
    return unlink(path);
}

/* gw_machine_read(), which must print nothing. */
static gw_status read_silently(const char *description)
{
    const int kept[] = {dup(STDOUT_FILENO), dup(STDERR_FILENO)};
    FILE *output = tmpfile();
    gw_machine machine;

    fflush(NULL);
    for (int i = 0; i < 2; i++)
        dup2(fileno(output), STDOUT_FILENO + i);
    const gw_status status = gw_machine_read(description, &machine);
    fflush(NULL);
    for (int i = 0; i < 2; i++) {
        dup2(kept[i], STDOUT_FILENO + i);
        close(kept[i]);
    }
    assert_int_equal(lseek(fileno(output), 0, SEEK_END), 0);
    fclose(output);
    return status;
}

/* Reads the good file, with `text` in the place of `length` characters at `from`. */
static gw_status read_edited(const char *from, size_t length, const char *text)
{
    FILE *file = fopen(path, "we");

    assert_non_null(from);
    assert_non_null(file);
    fprintf(file, "%.*s%s%s", (int)(from - good), good, text, from + length);
    fclose(file);
    return read_silently(path);
}

static void a_truncated_file_is_refused(void **state)
{
    const size_t length = strlen(good);

    (void)state;
    assert_ok(read_edited(good, 0, ""));
    for (size_t kept = 0; kept < length - 20; kept += 97)
        assert_fails(read_edited(good + kept, length - kept, ""), GW_ERR_OPTION, path);
}

static void a_damaged_file_is_refused(void **state)
{
    static const char *const edits[][2] = {
        {"<topology", "<html"},           {"version=\"2.0\"", "version=\"9.0\""},
        {"\"Machine\"", "\"PU\""},        {"\"Package\"", "\"Parcel\""},
        {"cpuset=\"0xff\"", ""},          {"complete_cpuset=\"0xff\"", ""},
        {"complete_cpuset=\"0xf\"", ""},  {"complete_nodeset=\"0x3\"", ""},
        {"nbobjs=\"8\"", "nbobjs=\"7\""},
    };

    (void)state;
    for (size_t i = 0; i < LENGTH(edits); i++)
        assert_fails(read_edited(strstr(good, edits[i][0]), strlen(edits[i][0]), edits[i][1]),
                     GW_ERR_OPTION, "is not valid hwloc XML");
}

static void a_host_needs_memory_and_a_cpu(void **state)
{
#define SETS " cpuset=\"0x1\" complete_cpuset=\"0x1\" nodeset=\"0x1\" complete_nodeset=\"0x1\""
#define LEAF(type) "<object type=\"" type "\" os_index=\"0\"" SETS "/>"
#define MACHINE(parts) "<object type=\"Machine\"" SETS ">" parts "</object></topology>"
    const char *root = strstr(good, "<object");
    const size_t rest = strlen(good) - (size_t)(root - good);

    (void)state;
    assert_ok(read_edited(root, rest, MACHINE(LEAF("NUMANode") LEAF("PU"))));
    assert_fails(read_edited(root, rest, MACHINE(LEAF("NUMANode"))), GW_ERR_OPTION, path);
    assert_fails(read_edited(root, rest, MACHINE(LEAF("PU"))), GW_ERR_OPTION, path);
}

static void hwloc_mends_disorder_in_silence(void **state)
{
    static const char first_pu[] = "complete_cpuset=\"0x1\"";

    (void)state;
    assert_ok(read_edited(strstr(good, first_pu), strlen(first_pu), "complete_cpuset=\"0x8\""));
}

static void other_things_are_refused(void **state)
{
    (void)state;
    assert_fails(read_silently("missing.xml"), GW_ERR_OPTION, "\"missing.xml\" cannot be read");
    assert_fails(read_silently(SOURCE_DIR), GW_ERR_OPTION, "not a regular file");
    assert_fails(read_silently("package:2 kernel:4"), GW_ERR_OPTION, "neither a file nor");
    assert_fails(read_silently("package:0 pu:1"), GW_ERR_OPTION, "neither a file nor");
    assert_fails(read_silently("package:9999 core:9999 pu:2"), GW_ERR_OPTION, "more than");
    assert_fails(read_silently("9999 9999 2"), GW_ERR_OPTION, "more than");
    assert_ok(read_silently("package:2 [numa(memory=8000000000)] l3:1(size=9999999) core:4 pu:2"));
}

static void reading_is_repeatable_and_leaves_no_trace(void **state)
{
    static gw_local_info locals[2];
    const gw_options options = gw_options_default();
    struct sigaction before[NSIG] = {0};

    (void)state;
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    for (size_t i = 0; i < LENGTH(locals); i++)
        assert_ok(gw_local_info_read(&options, &locals[i]));
    assert_memory_equal(&locals[0], &locals[1], sizeof *locals);
    assert_ok(gw_machine_read("", &locals[1].machine));
    assert_memory_equal(&locals[0].machine, &locals[1].machine, sizeof locals[0].machine);
    assert_in_range(locals[0].info.cores, 1, locals[0].machine.cores);
    assert_ok(read_silently(""));

    assert_null(getenv("HWLOC_HIDE_ERRORS"));
    for (int number = 1; number < NSIG; number++) {
        struct sigaction after = {0};
        sigaction(number, NULL, &after);
        assert_true(after.sa_handler == before[number].sa_handler);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_is_repeatable_and_leaves_no_trace),
        cmocka_unit_test(a_truncated_file_is_refused),
        cmocka_unit_test(a_damaged_file_is_refused),
        cmocka_unit_test(a_host_needs_memory_and_a_cpu),
        cmocka_unit_test(hwloc_mends_disorder_in_silence),
        cmocka_unit_test(other_things_are_refused),
    };
    unsetenv("HWLOC_HIDE_ERRORS");
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
