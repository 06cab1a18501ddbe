/* Runs kubectl, with no shell. */
#include "user/agent/collect/kubectl.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "base/channel.h"
#include "base/clock.h"
#include "base/memory.h"
#include "user/agent/child.h"

enum {
    OUTPUT_LIMIT = 256 << 20,
    CHUNK = 64 << 10,
    COMPLAINT_LIMIT = 600,
};

static int start(struct tunnel *run, int complaints, const struct kubectl *kubectl,
                 const char *namespace, const char *const *words, struct error *error)
{
    *run = (struct tunnel){.output = -1};
    SCOPED_ARRAY const char **arguments = NULL;
    const char *const options[][2] = {{"--context", kubectl->context}, {"--namespace", namespace}};
    arrput(arguments, "kubectl");
    for (size_t index = 0; index < COUNT_OF(options); index++)
        if (options[index][1])
            memcpy(arraddnptr(arguments, 2), options[index], sizeof(options[index]));
    do
        arrput(arguments, *words);
    while (*words++);
    int ends[2];
    if (complaints < 0 || pipe2(ends, O_CLOEXEC))
        return fail_errno(error, "cannot run kubectl");
    SCOPED_DESCRIPTOR int theirs = ends[1];
    run->output = ends[0];
    run->pid = child_start("kubectl", arguments, (int[]){-1, theirs, complaints});
    return run->pid < 0 ? fail_errno(error, "cannot run kubectl, which must be in PATH") : 0;
}

/* Reads to the end, or through the first line. False if the time runs out. */
static bool read_output(char **text, int output, bool one_line, int64_t timeout)
{
    for (int64_t deadline = clock_now() + timeout; descriptor_wait(output, POLLIN, deadline);) {
        char chunk[CHUNK];
        ssize_t count = read(output, chunk, sizeof(chunk));
        if (count > 0)
            memcpy(arraddnptr(*text, count), chunk, count);
        if (count <= 0 || arrlenu(*text) > OUTPUT_LIMIT ||
            (one_line && memchr(chunk, '\n', count))) {
            arrput(*text, '\0');
            return true;
        }
    }
    return false;
}

/* kubectl's last line is its conclusion. */
static int explain(int complaints, bool in_time, struct error *error)
{
    if (!in_time)
        return fail(error, ERROR_TIMED_OUT, "kubectl got no answer within --timeout");
    char text[COMPLAINT_LIMIT + 1] = "";
    off_t size = lseek(complaints, 0, SEEK_END);
    ssize_t length = pread(complaints, text, COMPLAINT_LIMIT,
                           size > COMPLAINT_LIMIT ? size - COMPLAINT_LIMIT : 0);
    while (length > 0 && text[length - 1] == '\n')
        text[--length] = '\0';
    const char *newline = strrchr(text, '\n');
    return fail(error, ERROR_SYSTEM, "kubectl: %s",
                newline ? newline + 1
                : *text ? text
                        : "it printed something unexpected");
}

int kubectl_read(json_t **result, const struct kubectl *kubectl, const char *namespace,
                 const char *const *words, struct error *error)
{
    SCOPED_DESCRIPTOR int complaints = memfd_create("kubectl", MFD_CLOEXEC);
    SCOPED(tunnel_close) struct tunnel run;
    if (start(&run, complaints, kubectl, namespace, words, error))
        return -1;
    SCOPED_ARRAY char *text = NULL;
    bool in_time = read_output(&text, run.output, false, kubectl->timeout);
    /* A list that could be made only in part is printed all the same. */
    int status = -1;
    if (in_time && arrlenu(text) <= OUTPUT_LIMIT)
        waitpid(take(run.pid, 0), &status, 0);
    *result = status ? NULL : json_loads(text, JSON_ALLOW_NUL, NULL);
    return *result ? 0 : explain(complaints, in_time, error);
}

int tunnel_open(struct tunnel *tunnel, const struct kubectl *kubectl, const char *namespace,
                const char *pod, int port, struct error *error)
{
    SCOPED_DESCRIPTOR int complaints = memfd_create("kubectl", MFD_CLOEXEC);
    SCOPED_MEMORY char *name = string_format("pod/%s", pod);
    SCOPED_MEMORY char *ports = string_format(":%d", port);
    const char *const words[] = {"port-forward", "--address=127.0.0.1", name, ports, NULL};
    if (start(tunnel, complaints, kubectl, namespace, words, error))
        return -1;
    SCOPED_ARRAY char *text = NULL;
    bool in_time = read_output(&text, tunnel->output, true, kubectl->timeout);
    if (in_time && sscanf(text, "Forwarding from 127.0.0.1:%d", &tunnel->port) == 1)
        return 0;
    return explain(complaints, in_time, error);
}

void tunnel_close(struct tunnel *tunnel)
{
    if (tunnel->pid > 0) {
        kill(tunnel->pid, SIGKILL);
        waitpid(tunnel->pid, NULL, 0);
    }
    guard_close(&tunnel->output);
    *tunnel = (struct tunnel){.output = -1};
}
