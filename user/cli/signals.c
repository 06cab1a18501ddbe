/* The signals that end a command. */
#include "user/cli/signals.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/pidfd.h>
#include <sys/signalfd.h>

#include "base/memory.h"

int signals_init(struct signals *signals, struct error *error)
{
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, SIGINT);
    sigaddset(&set, SIGTERM);
    sigaddset(&set, SIGQUIT);
    sigaddset(&set, SIGPIPE);
    /* Under nohup a hang-up stays ignored. */
    struct sigaction hang_up;
    if (sigaction(SIGHUP, NULL, &hang_up) == 0 && hang_up.sa_handler != SIG_IGN)
        sigaddset(&set, SIGHUP);
    *signals = (struct signals){.descriptor = signalfd(-1, &set, SFD_CLOEXEC)};
    if (signals->descriptor < 0)
        return fail_errno(error, "cannot listen for signals");
    sigprocmask(SIG_BLOCK, &set, NULL);
    return 0;
}

bool signals_take(struct signals *signals, int command)
{
    struct signalfd_siginfo info;
    if (read(signals->descriptor, &info, sizeof(info)) != sizeof(info) ||
        (command >= 0 && info.ssi_code == SI_KERNEL))
        return false;
    if (take(signals->last, (int)info.ssi_signo) || command < 0 || info.ssi_signo == SIGPIPE)
        return true;
    pidfd_send_signal(command, signals->last, NULL, 0);
    return false;
}

bool signals_await_command(struct signals *signals, int command)
{
    struct pollfd sources[] = {{signals->descriptor, POLLIN, 0}, {command, POLLIN, 0}};
    while (command >= 0 && TEMP_FAILURE_RETRY(poll(sources, COUNT_OF(sources), -1)) > 0 &&
           !sources[1].revents)
        if (signals_take(signals, command))
            return false;
    return true;
}

int signals_status(const struct signals *signals)
{
    return 128 + signals->last;
}

void signals_deinit(struct signals *signals)
{
    guard_close(&signals->descriptor);
}
