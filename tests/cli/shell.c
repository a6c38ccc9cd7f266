#include "tests/cli/shell.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

static void read_back(FILE *file, char *text, size_t size)
{
    assert_int_equal(fseek(file, 0, SEEK_SET), 0);
    const size_t length = fread(text, 1, size - 1, file);
    text[length] = '\0';
    fclose(file);
}

static const outcome *run_line(const char *line)
{
    static outcome o;
    FILE *out = tmpfile();
    FILE *err = tmpfile();
    int status = 0;

    if (out == NULL || err == NULL)
        abort();
    const pid_t child = fork();
    if (child == 0) {
        dup2(fileno(out), STDOUT_FILENO);
        dup2(fileno(err), STDERR_FILENO);
        execlp("bash", "bash", "-o", "pipefail", "-c", line, (char *)NULL);
        _exit(127);
    }
    assert_true(child > 0 && waitpid(child, &status, 0) == child);
    o.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1;
    read_back(out, o.out, sizeof o.out);
    read_back(err, o.err, sizeof o.err);
    return &o;
}

const outcome *shell(int status, const char *format, ...)
{
    char line[4096];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    const outcome *o = run_line(line);
    if (o->status != status)
        fail_msg("%s\nexited with %d, not %d:\n%s%s", line, o->status, status, o->err, o->out);
    return o;
}

void require_program(const char *program)
{
    if (shell(0, "command -v %s || true", program)->out[0] == '\0')
        skip();
}

json_t *parsed(const outcome *o)
{
    static json_t *last;
    json_error_t error;

    json_decref(last);
    last = json_loads(o->out, JSON_REJECT_DUPLICATES, &error);
    if (!json_is_object(last))
        fail_msg("%s in:\n%s", error.text, o->out);
    return last;
}

json_t *member(json_t *value, const char *path)
{
    for (const char *at = path; *at != '\0';) {
        char key[64];
        const size_t length = strcspn(at, ".");

        snprintf(key, sizeof key, "%.*s", (int)length, at);
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
        if (value == NULL)
            fail_msg("there is no \"%s\" of \"%s\"", key, path);
        at += length + (at[length] == '.');
    }
    return value;
}

double number_at(json_t *value, const char *path)
{
    assert_true(json_is_number(member(value, path)));
    return json_number_value(member(value, path));
}

const char *text_at(json_t *value, const char *path)
{
    assert_true(json_is_string(member(value, path)));
    return json_string_value(member(value, path));
}

int occurrences(const char *text, const char *words)
{
    int count = 0;
    for (; (text = strstr(text, words)) != NULL; text++)
        count++;
    return count;
}

void assert_contains(const char *text, const char *words)
{
    if (strstr(text, words) == NULL)
        fail_msg("\"%s\" is not in:\n%s", words, text);
}
